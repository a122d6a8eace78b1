package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model/weights"
	"census/harness/tool/demo/toolbox"
)

// explainOptions size the comparisons diff, explain and culprits, which run on the host.
type explainOptions struct {
	llama                       string
	passWindows, threads, seeds int
}

func (o *explainOptions) explainFlags() {
	flag.StringVar(&o.llama, "programs", "", "for the comparisons that run on the host, such as explain and speed: "+
		"a llama.cpp's folder; the default is the demo's")
	flag.IntVar(&o.passWindows, "windows", 48,
		"for explain: windows in the cand pass that it is timed against; 0 is all")
	flag.IntVar(&o.threads, "threads", 0, "for explain, culprits, speed and scored retrieval: llama.cpp's threads; "+
		"0 is one per core")
	flag.IntVar(&o.seeds, "seeds", 20, "for culprits: faulty files to explain")
}

// onHost leaves the bench on the host with the real model and the whole text, until the caller resets b.programs.
func (b *bench) onHost(quantisations ...string) error {
	b.programs = b.llama
	if b.programs == "" {
		prefix, err := b.box.Install(b.ctx, toolbox.Llama(toolbox.NewestLlama))
		if err != nil {
			return err
		}
		b.programs = filepath.Join(prefix, "bin")
	}
	return errors.Join(b.writeReal(quantisations...), b.writeText(b.corpusBytes()))
}

// corpusBytes leaves out the repeats that make a short text long enough for the toys.
func (b *bench) corpusBytes() int {
	if info, err := os.Stat(b.corpus); err == nil {
		return int(info.Size())
	}
	return len(b.text)
}

// explainSettings scores so many windows. At any length of window, explain takes the 8 that it takes of the usual one.
func (b *bench) explainSettings(length, windows int) string {
	settings := fmt.Sprintf("stages: {ppl: {seq: %d, windows: %d}, explain: {windows: 8}}", length, windows)
	if b.threads > 0 {
		settings += fmt.Sprintf("\nknobs: {threads: %d}", b.threads)
	}
	return settings
}

// cost is what one census process took. Memory is the peak of its largest process.
type cost struct {
	seconds         float64
	memory, scratch int64
}

// watched runs census, and looks at its scratch folder meanwhile.
func (b *bench) watched(args ...string) (stdout []byte, used cost, err error) {
	// Linux counts this process's peak memory as its child's too, so that peak is reset.
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return nil, used, err
	}
	var out, stderr bytes.Buffer
	cmd := exec.CommandContext(b.ctx, b.path("census"), args...)
	cmd.Stdout, cmd.Stderr = &out, &stderr
	started, ended := time.Now(), make(chan error)
	go func() { ended <- cmd.Run() }()
	for {
		select {
		case <-time.After(500 * time.Millisecond):
			used.scratch = max(used.scratch, sizeOf(b.path("cache/scratch")))
		case err := <-ended:
			if !json.Valid(out.Bytes()) {
				return nil, used, fmt.Errorf("census: %w\n%s", err, &stderr)
			}
			used.seconds = time.Since(started).Seconds()
			used.memory = cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
			return out.Bytes(), used, nil
		}
	}
}

// sizeOf takes a file or a folder. What vanishes meanwhile is left out.
func sizeOf(path string) (size int64) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}

// measured runs one stage for one checkpoint.
func (b *bench) measured(stage evidence.Stage, name string) (*evidence.Result, cost, error) {
	stdout, used, err := b.watched("run", string(stage), "--only", name, "--json", "-c", b.path("census.yaml"))
	var run evidence.Run
	if err := cmp.Or(err, json.Unmarshal(stdout, &run)); err != nil {
		return nil, used, err
	}
	entry := run.Results[slices.IndexFunc(run.Results, func(e evidence.Entry) bool { return e.Stage == stage })]
	if entry.Problem != nil {
		return nil, used, entry.Problem
	}
	result, err := store.Results(b.path("results")).Result(entry.Key, entry.Result)
	return result, used, err
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }

// diff is timed against hashing both files at once, as census does before a run.
func (b *bench) diff() ([]line, error) {
	defer func() { b.programs = "" }()
	if err := b.onHost("Q4_K_M"); err != nil {
		return nil, err
	}
	files := []string{b.path("F16.gguf"), b.path("Q4_K_M.gguf")}
	hash := func() error {
		var group errgroup.Group
		for _, path := range files {
			group.Go(func() error {
				file, err := os.Open(path)
				if err != nil {
					return err
				}
				_, err = io.CopyBuffer(sha256.New(), struct{ io.Reader }{file}, make([]byte, 1<<20))
				return errors.Join(err, file.Close())
			})
		}
		return group.Wait()
	}
	var used cost
	seconds, err := race(b.repeats, hash, func() (err error) {
		_, used, err = b.watched("diff", "--json", "--programs", b.programs, files[0], files[1])
		return err
	})
	if err != nil {
		return nil, err
	}
	return []line{
		timed("diff of F16 and Q4_K_M; the peer hashes both", seconds[0], seconds[1], "0.5x"),
		{work: "Its peak memory", census: megabytes(used.memory), target: "500 MB"},
	}, nil
}

// threeCoarse are llama-quantize's arguments for three tensors whose errors are the same and whose effects are not.
var threeCoarse = []string{"--tensor-type", `blk\.(2|11|28)\.ffn_down=q2_k`}

func (b *bench) quantiseWith(name string, arguments []string) error {
	return b.tool("llama-quantize", append(arguments, "/work/F16.gguf", "/work/"+name+".gguf", "Q4_K_M")...)
}

// explain is timed against a cand pass, on a file with three coarse tensors and on a sound one.
func (b *bench) explain() ([]line, error) {
	defer func() { b.programs = "" }()
	err := cmp.Or(b.onHost("Q4_K_M"), b.quantiseWith("three", threeCoarse),
		b.configure(b.explainSettings(seq, b.passWindows), "F16", "Q4_K_M", "three"))
	if err != nil {
		return nil, err
	}
	if _, err := b.census("ref", "verify", "settings"); err != nil {
		return nil, err
	}
	pass, passCost, err := b.measured(evidence.StageCand, "three")
	if err != nil {
		return nil, err
	}
	tokens, err := strconv.Atoi(pass.Scoring.Text["tokens"])
	if err != nil {
		return nil, err
	}
	allWindows, windowSeconds := tokens/seq, passCost.seconds/float64(pass.Scoring.Sequences)
	var lines []line
	advice := map[string]*evidence.Explanation{}
	for _, name := range []string{"three", "Q4_K_M"} {
		result, used, err := b.measured(evidence.StageExplain, name)
		if err != nil {
			return nil, err
		}
		found, size := result.Explanation, sizeOf(b.path(name+".gguf"))
		advice[name] = found
		log.Printf("  %s: %s", name, found.Summary)
		// The peer would score 250 windows for each of the model's 211 matrices.
		const peerWindows = 250 * 211
		peerSeconds := peerWindows * windowSeconds
		lines = append(
			lines,
			line{work: name + ": first culprit", census: fmt.Sprintf("%s, %.0f%%; blame: %s",
				weights.Fold(found.Culprits[0].Tensors), 100*found.Culprits[0].Share, found.Blame)},
			timed(fmt.Sprintf("%s: %d trials, %d windows; the peer is a cand pass of all %d, at the rate of %d",
				name, found.Trials, found.WindowsScored, allWindows, pass.Scoring.Sequences),
				float64(allWindows)*windowSeconds, used.seconds, "2x"),
			timed(name+": the same; the peer is 250 windows a tensor, at that pass's rate", peerSeconds, used.seconds,
				"100x"),
			line{name + ": peak memory; the peer is the cand pass", megabytes(passCost.memory), megabytes(used.memory),
				float64(passCost.memory) / float64(used.memory), "0.77x"},
			line{name + ": scratch disk; the peer is the file", megabytes(size), megabytes(used.scratch),
				float64(size) / float64(used.scratch), "0.67x"},
		)
	}
	followed, err := b.followAdvice(advice["three"], advice["Q4_K_M"])
	return append(lines, followed...), err
}

// followAdvice quantises again as advised, and scores each file before and after on windows of their own.
func (b *bench) followAdvice(three, sound *evidence.Explanation) (lines []line, err error) {
	for _, one := range []struct {
		name   string
		found  *evidence.Explanation
		recipe []string
	}{{"three", three, threeCoarse}, {"Q4_K_M", sound, nil}} {
		advice := one.found.Advice
		if advice == nil {
			lines = append(lines, line{work: one.name + ": advice", census: "none"})
			continue
		}
		log.Printf("  %s: advice %q", one.name, advice.Arguments)
		err := cmp.Or(b.quantiseWith("advised", slices.Concat(advice.Arguments, one.recipe)),
			b.writeConfig(b.explainSettings(seq, judgeWindows), "F16", one.name, "advised"))
		if err != nil {
			return nil, err
		}
		kl, err := b.meanKL()
		if err != nil {
			return nil, err
		}
		spell := func(name string) string {
			return fmt.Sprintf("KL %.4f, %s", kl[name], megabytes(sizeOf(b.path(name+".gguf"))))
		}
		lines = append(lines, line{
			one.name + ": quantised as advised; the peer is the file before",
			spell(one.name),
			spell("advised"),
			kl[one.name] / kl["advised"],
			fmt.Sprintf("promised %.2fx, +%s", one.found.KL/advice.KL, megabytes(advice.Bytes)),
		})
	}
	return lines, nil
}

// explainWindows are the most that explain uses. judgeWindows are spread likewise, and so are others than those.
const explainWindows, judgeWindows = 32, 10

// meanKL scores every candidate of the config.
func (b *bench) meanKL() (map[string]float64, error) {
	run, err := b.census("ref", "cand")
	kl := map[string]float64{}
	for _, entry := range run.Results {
		if entry.Stage == evidence.StageCand {
			kl[entry.Checkpoint] = entry.Metrics[evidence.KLMean]
		}
	}
	return kl, err
}
