package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"census/harness/evidence"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/smol"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

type options struct {
	corpus, image string
	repeats       int
	explainOptions
}

// bench is a work folder, which both sides see, and the tools.
type bench struct {
	options
	ctx    context.Context //nolint:containedctx // every method runs a process under it
	dir    string
	box    toolbox.Box
	podman toolbox.Podman
	text   string
	// programs is set while both sides run on the host.
	programs string
}

// textBytes is enough for wikitext-2's 580 windows at one token a byte.
const textBytes = 300_000

func setUp(ctx context.Context, chosen options) (b *bench, err error) {
	b = &bench{options: chosen, ctx: ctx, text: strings.Repeat(corpus.Text, 1+textBytes/len(corpus.Text))}
	if b.corpus != "" {
		content, err := os.ReadFile(b.corpus)
		if err != nil {
			return nil, err
		}
		b.text = strings.Repeat(string(content), 1+textBytes/max(1, len(content)))
	}
	if b.box, err = toolbox.Open(os.Stderr); err != nil {
		return nil, err
	}
	if b.podman, err = b.box.Podman(ctx); err != nil {
		return nil, err
	}
	if b.image == "" {
		if b.image, err = b.box.LlamaImage(ctx, b.podman, toolbox.NewestLlama); err != nil {
			return nil, err
		}
	}
	// Not in /tmp, which may be memory: the peer writes gigabytes.
	if b.dir, err = os.MkdirTemp(b.box.Dir, "bench-"); err != nil {
		return nil, err
	}
	_, err = b.output("go", "build", "-o", b.path("census"), "census/cmd/census")
	return b, errors.Join(err, b.podman.Setenv())
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) output(program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(b.ctx, program, args...)
	cmd.Stderr, cmd.Cancel = &stderr, func() error { return cmd.Process.Signal(os.Interrupt) }
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return stdout, err
}

// writeText makes corpus.txt so many bytes long. It ends on a full stop, as neither side scores a last newline.
func (b *bench) writeText(size int) error {
	return os.WriteFile(b.path("corpus.txt"), []byte(strings.ToValidUTF8(b.text[:size], "")+"."), 0o600)
}

// writeToys makes ref.gguf and a slightly different cand.gguf, with one layer of width 32.
func (b *bench) writeToys(vocabulary int) error {
	for name, noise := range map[string]float64{"ref": 0, "cand": 0.3} {
		model := toy.NewRandom(toy.Shape{Layers: 1, Width: 32},
			toy.Options{Vocabulary: vocabulary, Context: 1 << 16, Noise: noise})
		if _, err := model.Write(b.path(name)); err != nil {
			return err
		}
	}
	return nil
}

// writeReal makes F16.gguf, the demo's model, and a file for each quantisation.
func (b *bench) writeReal(quantisations ...string) error {
	models := filepath.Join(b.box.Dir, "models")
	if err := os.MkdirAll(models, 0o755); err != nil {
		return err
	}
	source, err := smol.Fetch(b.ctx, models, nil)
	if err != nil {
		return err
	}
	_, err = b.output("cp", source, b.path("F16.gguf"))
	for _, name := range quantisations {
		err = errors.Join(err, b.tool("llama-quantize", "/work/F16.gguf", "/work/"+name+".gguf", name))
	}
	return err
}

// configure writes a config whose first checkpoint is the reference, and forgets all results and hashes.
func (b *bench) configure(settings string, checkpoints ...string) error {
	return errors.Join(b.writeConfig(settings, checkpoints...), b.forget())
}

func (b *bench) writeConfig(settings string, checkpoints ...string) error {
	place := "image: " + b.image
	if b.programs != "" {
		place = "runtime: host\nprograms: " + b.programs
	}
	config := fmt.Sprintf("engine: llama.cpp\n%s\ncache: cache\ncorpus: corpus.txt\n%s\nreference: %s\ncheckpoints:\n",
		place, settings, checkpoints[0])
	for _, name := range checkpoints {
		config += fmt.Sprintf("  %s: {path: %s.gguf, accept: dead_model}\n", name, name) // the toys have random weights
	}
	return os.WriteFile(b.path("census.yaml"), []byte(config), 0o600)
}

func (b *bench) forget() error {
	return errors.Join(os.RemoveAll(b.path("cache")), os.RemoveAll(b.path("results")))
}

// census runs the real binary. A failed gate is a result; a job that was not measured is not.
func (b *bench) census(args ...string) (run evidence.Run, err error) {
	stdout, err := b.output(b.path("census"),
		append([]string{"run", "--json", "-c", b.path("census.yaml")}, args...)...)
	if json.Unmarshal(stdout, &run) != nil ||
		slices.ContainsFunc(run.Results, func(e evidence.Entry) bool { return e.Problem != nil }) {
		return run, errors.Join(errors.New("census did not measure everything"), err)
	}
	return run, nil
}

// cold is a side that runs census with nothing stored, and keeps the record.
func (b *bench) cold(record *evidence.Run, args ...string) func() error {
	return func() (err error) {
		if err = b.forget(); err == nil {
			*record, err = b.census(args...)
		}
		return err
	}
}

// race runs the sides in turn, so that a change in the machine's mood hits all alike, and returns their median seconds.
func race(repeats int, sides ...func() error) ([]float64, error) {
	samples := make([][]float64, len(sides))
	for range repeats {
		for i, side := range sides {
			started := time.Now()
			if err := side(); err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], time.Since(started).Seconds())
		}
	}
	medians := make([]float64, len(sides))
	for i := range sides {
		medians[i] = median(samples[i])
	}
	return medians, nil
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func timed(work string, peer, census float64, target string) line {
	return line{work, fmt.Sprintf("%.2f s", peer), fmt.Sprintf("%.2f s", census), peer / census, target}
}
