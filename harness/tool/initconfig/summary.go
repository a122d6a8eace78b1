package initconfig

import (
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine/llamacpp"
	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/source/hub"
)

// usualBytesPerToken is about right for English under a modern tokenizer.
const usualBytesPerToken = 4.3

// Summary says what was chosen, a line for each choice.
func (d *Draft) Summary() []string {
	var lines []string
	for _, e := range append([]entry{{Own: &d.target}}, d.Entries...) {
		if e.Own == nil {
			continue
		}
		place := "in the image " + e.Own.Preset.Image
		if e.Own.Programs != "" {
			place = "on this host, from " + e.Own.Programs
		}
		lines = append(lines, fmt.Sprintf("engine      %s, gpu %s, %s", e.Own.Preset.Engine, d.Preset.GPU, place))
	}
	lines = append(slices.Compact(lines),
		fmt.Sprintf("reference   %s (%s)", d.Entries[0].Name, d.Why),
		fmt.Sprintf("candidates  %d", len(d.kept)-1),
	)
	if d.Sample {
		lines = append(lines, "corpus      "+sampleCorpus+", a short sample; --corpus names a better one")
	}
	var remoteBytes int64
	for _, m := range d.kept {
		if hub.IsAddress(m.Path) {
			remoteBytes += m.Bytes
		}
	}
	if remoteBytes > 0 {
		lines = append(lines, "download    "+display.Bytes(remoteBytes)+", less what the Hub's cache has")
	}
	for _, note := range d.Notes {
		lines = append(lines, "note        "+note)
	}
	if positions := d.scoredTokens() / 2; positions < stats.MinPositions && d.kept[0].Format != model.HGN && !d.Packed {
		lines = append(lines,
			fmt.Sprintf("warning     the text gives about %.0f scored positions, and intervals need %d; "+
				"use one of at least %s", positions, stats.MinPositions, display.Bytes(enoughTextBytes)))
	}
	return lines
}

// enoughTextBytes leaves a margin for a tokenizer that needs fewer tokens than most.
const enoughTextBytes = 48 << 10

func (d *Draft) scoredTokens() float64 {
	if d.Packed {
		var positions float64
		for _, pass := range d.kept[0].Pack.Of(evidence.StageRef) {
			positions += pass.Metrics[evidence.Positions]
		}
		return 2 * positions // the second half of each window is scored
	}
	tokens := float64(d.corpusBytes) / usualBytesPerToken
	if d.Windows > 0 {
		return min(tokens, float64(d.Windows*d.Seq))
	}
	return tokens
}

// Guess is a rough time for the stages that are to run, from the models' sizes and the usual speed of such a device.
// It is zero where the headers do not give the sizes.
func (d *Draft) Guess(scoring, retrieval, speed bool) time.Duration {
	const bytesHashedPerSecond = 1e9
	haystacks, answerTokens := 3.0, 9*16.0
	if d.Scored {
		haystacks, answerTokens = 5, 3*16
	}
	flops, bytesPerSecond := 50e9*float64(runtime.GOMAXPROCS(0)), 5e9
	if d.Preset.GPU != config.NoGPU {
		flops, bytesPerSecond = 15e12, 200e9
	}
	var read, generated, seconds float64
	if scoring {
		read = d.scoredTokens()
	}
	for _, depth := range d.Depths {
		if retrieval {
			read, generated = read+haystacks*float64(depth), generated+answerTokens
		}
	}
	for _, depth := range d.SpeedDepths {
		const timings, prompt, reply = 4, 512, 128
		if speed {
			read, generated = read+timings*float64(max(depth, prompt)), generated+timings*reply
		}
	}
	for _, m := range d.kept {
		totals, _ := gguf.Sum(m.Headers.Headers...)
		if m.Folder != nil {
			totals, _ = m.Folder.Sum()
		}
		if totals.Parameters > 0 && m.Format != model.Pack {
			seconds += 2*float64(totals.Parameters)*read/flops +
				float64(m.Bytes)*(generated/bytesPerSecond+1/bytesHashedPerSecond)
		}
	}
	return time.Duration(math.Ceil(seconds)) * time.Second
}

// ProgramFolders is the value of --programs that leads to the same choice, or "" where podman runs everything.
func (d *Draft) ProgramFolders() string {
	var folders []string
	for _, e := range append([]entry{{Own: &d.target}}, d.Entries...) {
		if e.Own != nil && e.Own.Programs != "" && !slices.Contains(folders, e.Own.Programs) {
			folders = append(folders, e.Own.Programs)
		}
	}
	return strings.Join(folders, string(filepath.ListSeparator))
}

// StagesToCheck is nil where every stage can run and be judged. Otherwise it says why retrieval cannot.
func (d *Draft) StagesToCheck() (selectors []string, why string) {
	scoring := []string{"ref", "cand"}
	switch {
	case d.cannotServe():
		return scoring, "this llama.cpp has no llama-server"
	case !d.Packed || d.PackedRetrieval:
		return nil, ""
	case len(d.SpeedDepths) > 0:
		scoring = append(scoring, "speed")
	}
	return scoring, "the pack has none to compare it with"
}

// cannotServe reports whether the config's llama.cpp has no llama-server.
func (d *Draft) cannotServe() bool {
	return d.Preset.Engine == llamacpp.Definition.Name && d.Programs != "" && !d.Build.Serves
}
