package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/model/gguf"
	"census/harness/tool/demo/corpus"
)

// entryOf finds a checkpoint's result of one stage.
func entryOf(run evidence.Run, stage evidence.Stage, checkpoint string) evidence.Entry {
	i := slices.IndexFunc(run.Results,
		func(e evidence.Entry) bool { return e.Stage == stage && e.Checkpoint == checkpoint })
	return run.Results[i]
}

// retrieves is a side that runs retrieval under some settings, with nothing stored.
func (b *bench) retrieves(record *evidence.Run, settings string, checkpoints ...string) func() error {
	return func() error {
		knobs := ""
		if b.threads > 0 {
			knobs = fmt.Sprintf("\nknobs: {threads: %d}", b.threads)
		}
		if err := b.configure("stages: {niah: {"+settings+"}}"+knobs, checkpoints...); err != nil {
			return err
		}
		return b.cold(record, "niah")()
	}
}

// scored counts every second of the run, with its three model loads and its generated exchange. It reads only
// as many haystacks as the generated battery does, so those costs weigh more than they do by default.
func (b *bench) scored() ([]line, error) {
	const depth, generatedCases = 4096, 9
	if err := errors.Join(b.writeReal("Q8_0"), b.writeText(8*depth)); err != nil {
		return nil, err
	}
	var run evidence.Run
	seconds, err := race(1,
		b.retrieves(new(evidence.Run), "depths: [4096]", "Q8_0"),
		b.retrieves(&run, "method: scored, depths: [4096], haystacks: 3", "Q8_0"),
		func() error { return b.peerRetrieves("Q8_0", depth, false) })
	if err != nil {
		return nil, err
	}
	own := entryOf(run, evidence.StageNiah, "Q8_0").Metrics[evidence.Cases] / seconds[1]
	against := func(work string, seconds float64, target string) line {
		peer := generatedCases / seconds
		return line{work, fmt.Sprintf("%.3f", peer), fmt.Sprintf("%.3f", own), own / peer, target}
	}
	return []line{
		against("Cases a second at depth 4,096; the peer is census's generated battery", seconds[0], "8x"),
		against("The same; the peer is the script, uncached", seconds[2], "16x"),
	}, nil
}

// needleProfiles reads the stored run as `census compare` does.
func (b *bench) needleProfiles() (map[string]*stats.NeedleProfile, error) {
	stdout, err := b.output(b.path("census"), "compare", "--format", "json", b.path("results"))
	var c struct {
		Tables []struct {
			Rows []struct {
				Checkpoint string
				Needles    *stats.NeedleProfile
			}
		}
	}
	if err := errors.Join(err, json.Unmarshal(stdout, &c)); err != nil {
		return nil, err
	}
	profiles := map[string]*stats.NeedleProfile{}
	for _, row := range c.Tables[0].Rows {
		profiles[row.Checkpoint] = row.Needles
	}
	return profiles, nil
}

func describeNeedles(n stats.Needles) string {
	change := n.Change[evidence.NeedleNLL]
	return fmt.Sprintf("%s: %+.2f nats (%+.2f to %+.2f), %d/%d", n.Finding, change.Value, change.Low, change.High,
		n.Hits, n.Cases)
}

// asInDemo is onHost with the demo's own text, whatever -corpus says.
func (b *bench) asInDemo(quantisations ...string) error {
	return errors.Join(b.onHost(quantisations...), os.WriteFile(b.path("corpus.txt"), []byte(corpus.Text), 0o600))
}

// needles runs the demo's retrieval by both methods.
func (b *bench) needles() ([]line, error) {
	defer func() { b.programs = "" }()
	if err := b.asInDemo("Q8_0", "Q4_K_M"); err != nil {
		return nil, err
	}
	files := []string{"F16", "Q8_0", "Q4_K_M"}
	var generated evidence.Run
	seconds, err := race(1,
		b.retrieves(&generated, "depths: [1024]", files...),
		b.retrieves(new(evidence.Run), "method: scored, depths: [1024]", files...))
	if err != nil {
		return nil, err
	}
	profiles, err := b.needleProfiles()
	if err != nil {
		return nil, err
	}
	hits := func(name string) float64 { return entryOf(generated, evidence.StageNiah, name).Metrics[evidence.Hits] }
	against := func(name, target string) line {
		return line{
			name + " against F16",
			fmt.Sprintf("%.0f/9 against %.0f/9", hits(name), hits("F16")),
			describeNeedles(profiles[name].Needles),
			0,
			target,
		}
	}
	return []line{
		timed("The demo's retrieval of three files; the peer is the generated battery", seconds[0], seconds[1], "1x"),
		against("Q4_K_M", "worse"), against("Q8_0", "not worse"),
	}, nil
}

// depth scores a file that has the reference's weights, and loses its sense of position only at long distances.
func (b *bench) depth() (lines []line, err error) {
	defer func() { b.programs = "" }()
	if err := b.asInDemo(); err != nil {
		return nil, err
	}
	if err := writeShortSighted(b.path("F16.gguf"), b.path("damaged.gguf")); err != nil {
		return nil, err
	}
	var run evidence.Run
	if err := b.retrieves(&run, "method: scored, depths: [512, 2048]", "F16", "damaged")(); err != nil {
		return nil, err
	}
	profiles, err := b.needleProfiles()
	if err != nil {
		return nil, err
	}
	for i, at := range profiles["damaged"].ByDepth {
		work := fmt.Sprintf("A file that is damaged at long distances, at depth %d", at.Depth)
		lines = append(lines,
			line{work: work, census: describeNeedles(at.Needles), target: []string{"matches", "worse"}[i]})
	}
	outcome := "none"
	if faults := entryOf(run, evidence.StageNiah, "damaged").Faults; len(faults) > 0 {
		outcome = faults[0].Message
	}
	return append(lines, line{work: "Its fault", census: outcome, target: "at depth 2048"}), nil
}

// writeShortSighted copies SmolLM2 with wrong rope_freqs, as a faulty conversion may. The slowest rotations turn as
// fast as one that goes half round in 10,240 tokens, which is next to nothing over a few hundred.
func writeShortSighted(from, to string) error {
	const pairs, base, halfTurn = 32, 100_000, 10_240
	header, err := gguf.ReadFile(from)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	factors := make([]float32, pairs)
	for i := range factors {
		factors[i] = float32(min(1, math.Pow(base, -float64(i)/pairs)/(math.Pi/halfTurn)))
	}
	tensors := append(slices.Clone(header.Tensors),
		gguf.Tensor{Name: "rope_freqs.weight", Type: gguf.F32, Shape: []int64{pairs}})
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	err = gguf.Write(buffered, header.Metadata, tensors, func(i int) ([]byte, error) {
		if i == len(header.Tensors) {
			return binary.Append(nil, binary.LittleEndian, factors)
		}
		return content[header.DataOffset+tensors[i].Offset:][:tensors[i].Bytes], nil
	})
	return errors.Join(err, buffered.Flush(), file.Close())
}
