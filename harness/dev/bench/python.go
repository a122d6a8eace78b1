package main

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"

	"github.com/dustin/go-humanize"

	"census/harness/config"
	"census/harness/dev/pythontest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/smol"
	"census/harness/tool/demo/toy"
)

//go:embed peer_vllm.py
var vllmPeer []byte

// onPython writes a config that has one checkpoint under a Python engine on the host.
func (b *bench) onPython(engine, folder, ppl string) (python string, knobs config.Knobs, _ error) {
	prefix, err := b.box.Install(b.ctx, testhost.Python)
	if err != nil {
		return "", nil, err
	}
	bin := filepath.Join(prefix, "bin")
	knobs, err = pythontest.Knobs(engine, bin, b.dir)
	asYAML, _ := json.Marshal(knobs) // it holds only strings
	text := fmt.Sprintf(
		"engine: %s\nruntime: host\nprograms: %q\nknobs: %s\ncache: cache\ncorpus: corpus.txt\nstages: {ppl: %s}\n"+
			"checkpoints: {ref: {path: %q, accept: dead_model}}\n",
		engine,
		bin,
		asYAML,
		ppl,
		folder,
	)
	err = errors.Join(err, os.WriteFile(b.path("census.yaml"), []byte(text), 0o600))
	return filepath.Join(bin, "python3"), knobs, err
}

// vllm holds census's pass to stock vLLM's, on the same stand-in kernels. Neither side counts loading the model.
func (b *bench) vllm() ([]line, error) {
	const windows = 32
	folder, err := smol.Folder(b.ctx, nil)
	if err := errors.Join(err, b.writeText(realText(2*windows*seq)),
		os.WriteFile(b.path("peer.py"), vllmPeer, 0o600)); err != nil {
		return nil, err
	}
	python, knobs, err := b.onPython("vllm", folder, fmt.Sprintf("{windows: %d}", windows))
	if err != nil {
		return nil, err
	}
	var run evidence.Run
	if err := b.cold(&run, "ref")(); err != nil {
		return nil, err
	}
	result, err := store.Results(b.path("results")).Result(run.Results[0].Key, run.Results[0].Result)
	if err != nil {
		return nil, err
	}
	words, flags := []string{
		"HF_HUB_OFFLINE=1",
		"VLLM_NO_USAGE_STATS=1",
		"VLLM_HOST_IP=127.0.0.1",
		"GLOO_SOCKET_IFNAME=lo",
	}, config.Knobs{
		"model":                    folder,
		"max-logprobs":             "-1",
		"max-model-len":            strconv.Itoa(seq),
		"skip-tokenizer-init":      "",
		"no-enable-prefix-caching": "",
		"max-num-batched-tokens":   result.Provenance.Effective["batch_size"],
	}
	for name, value := range knobs {
		if config.IsVariable(name) {
			words = append(words, name+"="+value)
		} else {
			flags[name] = value
		}
	}
	words = append(words, python, b.path("peer.py"), b.path("corpus.txt"), strconv.Itoa(seq), strconv.Itoa(windows))
	output, err := b.output("env", append(words, flags.Flags()...)...)
	var peer struct{ Prefill, Position float64 }
	if err := cmp.Or(err, json.Unmarshal(regexp.MustCompile(`\{"prefill".*`).Find(output), &peer)); err != nil {
		return nil, err
	}
	seconds := result.PhaseSeconds["score"]
	rate := result.Metrics[evidence.Positions] / seconds
	return []line{
		{
			"vLLM, positions a second, against its whole vocabulary",
			fmt.Sprintf("%.1f", 1/peer.Position),
			fmt.Sprintf("%.0f", rate),
			rate * peer.Position,
			"50x",
		},
		timed(fmt.Sprintf("vLLM, %d windows, against a plain prefill", windows), peer.Prefill, seconds, "0.87x"),
	}, nil
}

// rows times the Go side of the Python engines alone, and watches its memory as the context grows.
func (b *bench) rows() (lines []line, _ error) {
	output, err := b.output("go", "test", "-run", "^$", "-bench", "Rows", "-benchtime", "2x",
		"census/harness/engine/python")
	if err != nil {
		return nil, err
	}
	for _, match := range regexp.MustCompile(`BenchmarkRows/([a-z]+).*\s(\d+) rows/s`).FindAllStringSubmatch(
		string(output), -1) {
		lines = append(lines,
			line{work: "Rows of 152k entries a second, " + match[1], census: match[2], target: "10,000"})
	}
	model := toy.NewRandom(toy.Shape{Layers: 1, Width: 32}, toy.Options{Vocabulary: wideVocabulary, Context: 1 << 16})
	if err := model.WriteFolder(b.path("toy")); err != nil {
		return nil, err
	}
	for _, context := range []int{2 << 10, 32 << 10} {
		_, _, err := b.onPython("transformers", b.path("toy"), fmt.Sprintf("{seq: %d, windows: 1}", context))
		if err := errors.Join(err, b.writeText(64<<10)); err != nil {
			return nil, err
		}
		census := exec.CommandContext(b.ctx, b.path("census"), "run", "ref", "-c", b.path("census.yaml"))
		if output, err := census.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w\n%s", err, output)
		}
		// The kernel gives the largest of census and the processes that it waited for.
		peak := uint64(census.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) << 10 //nolint:forcetypeassert // as on every Unix
		lines = append(
			lines,
			line{
				work:   fmt.Sprintf("transformers, peak memory at %dk context", context>>10),
				census: humanize.Bytes(peak),
				target: "level",
			},
		)
	}
	return lines, nil
}

// pack is forward for a user who has the reference as a pack, and the peer who has not.
func (b *bench) pack() ([]line, error) {
	if err := errors.Join(b.writeReal("Q8_0"), b.writeText(realText(12*seq)),
		b.configure("", "F16", "Q8_0")); err != nil {
		return nil, err
	}
	// A pack is known by its content, so it can take the file's place in the config.
	_, err := b.output(b.path("census"), "pack", "-c", b.path("census.yaml"),
		"--no-retrieval", "-o", b.path("F16.census"))
	if err := cmp.Or(err, os.Rename(b.path("F16.census"), b.path("packed.gguf")),
		b.configure("", "packed", "Q8_0")); err != nil {
		return nil, err
	}
	seconds, err := race(b.repeats, func() error {
		return b.peerScores(seq, "F16", "Q8_0")
	}, b.cold(new(evidence.Run), "ref", "cand"))
	if err != nil {
		return nil, err
	}
	return []line{
		timed("The real model's candidate against a pack; the peer's ref + cand", seconds[0], seconds[1], "2x"),
	}, nil
}
