package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/dev/llamacpptest"
	"census/harness/engine/llamacpp"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/redact"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toy"
	"census/harness/tool/initconfig"
)

// check is one run in a work folder.
type check struct {
	options
	report
	dir string
}

func (c *check) run(ctx context.Context) (err error) {
	if c.programs == "" {
		var found bool
		if c.programs, found = initconfig.FindLlama(); !found {
			return errors.New(
				"there is no llama.cpp on PATH; name its folder, as in `make gpu-check PROGRAMS=~/llama.cpp/build/bin`")
		}
	}
	// The work folder is beside the output and not in /tmp, which may be memory.
	c.dir, err = os.MkdirTemp(filepath.Dir(c.output), "gpu-check-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(c.dir) }()
	for _, path := range []*string{&c.dir, &c.census, &c.programs} {
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	build, err := llamacpp.Examine(ctx, c.programs)
	if err != nil {
		return err
	}
	c.GPU = build.GPU
	if c.GPU == config.NoGPU {
		log.Print("This llama.cpp finds no GPU, so the check runs on the CPU.")
	}
	for _, step := range []func(context.Context) error{c.prepare, c.runCensus, c.runPeer} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	c.Agrees = c.Census.agreesWith(c.Peer)
	return nil
}

// prepare makes a model with random weights in the shape of a small modern one: 0.7 billion weights by default.
func (c *check) prepare(ctx context.Context) error {
	log.Print("making the model")
	c.Shape = toy.Shape{Layers: c.layers, Width: 1024, HeadWidth: 128, QueriesPerKV: 2, FeedForward: 3072}
	// Each layer adds only a little, as in a trained model. Otherwise so many would blow up a difference in rounding.
	small := map[string]float32{}
	for layer := range c.layers {
		for _, name := range []string{"attn_output", "ffn_down"} {
			small[fmt.Sprintf("blk.%d.%s.weight", layer, name)] = float32(0.5 / math.Sqrt(float64(2*c.layers)))
		}
	}
	source, err := toy.NewRandom(c.Shape,
		toy.Options{Vocabulary: c.words, Scale: small}).Write(filepath.Join(c.dir, "F32"))
	if err != nil {
		return err
	}
	for _, kind := range []string{"F16", "Q4_K_M"} {
		if _, err := c.execute(ctx, filepath.Join(c.programs, "llama-quantize"), source, kind+".gguf",
			kind); err != nil {
			return err
		}
	}
	size := c.windows * seq // the model has a token for each byte
	text := strings.Repeat(corpus.Text, 1+size/len(corpus.Text))[:size] + "."
	settings := fmt.Sprintf(`engine: llama.cpp
runtime: host
programs: %q
gpu: %s
cache: cache
corpus: corpus.txt
reference: F16
checkpoints:
  F16: {path: F16.gguf, accept: dead_model}
  Q4_K_M: {path: Q4_K_M.gguf, accept: dead_model}
stages: {niah: {depths: [512], positions: [0.5], max_tokens: 8}}
`, c.programs, c.GPU)
	return errors.Join(os.Remove(source),
		os.WriteFile(filepath.Join(c.dir, "corpus.txt"), []byte(text), 0o600),
		os.WriteFile(filepath.Join(c.dir, "census.yaml"), []byte(settings), 0o600))
}

func (c *check) execute(ctx context.Context, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = c.dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return stdout, err
}

// runCensus also starts llama-server once.
// Only the scoring is timed, with the hashing and the checks that come with it.
func (c *check) runCensus(ctx context.Context) error {
	log.Print("scoring with census")
	if findings, _ := c.execute(ctx, c.census, "doctor", "--json"); json.Valid(findings) { // a failed check is a finding too
		c.Doctor = json.RawMessage(redact.Home(string(findings)))
	}
	started := time.Now()
	_, err := c.execute(ctx, c.census, "run", "ref", "cand")
	c.Census.Seconds = time.Since(started).Seconds()
	if err == nil {
		_, err = c.execute(ctx, c.census, "run", "niah-cur")
	}
	folder := store.Results(filepath.Join(c.dir, "results"))
	c.Results, _ = folder.AllResults() // a result that is damaged is missed below
	for _, result := range c.Results {
		if text, err := folder.ReadArtifact(result, evidence.ArtifactLog); err == nil {
			c.Logs[string(result.Stage)+" "+result.Checkpoint] = redact.Home(string(text))
		}
		switch result.Stage {
		case evidence.StageRef:
			c.Census.ReferencePerplexity = result.Metrics[evidence.PPL]
		case evidence.StageCand:
			c.Census.CandidatePerplexity, c.Census.KL = result.Metrics[evidence.PPL], result.Metrics[evidence.KLMean]
		}
	}
	return err
}

// runPeer takes the candidate's perplexity from a pass of its own, which is not timed,
// since the pass that gives KL reads the true token's probability from clipped rows.
func (c *check) runPeer(ctx context.Context) error {
	log.Print("scoring with llama-perplexity")
	tool := llamacpptest.Tool{Program: filepath.Join(c.programs, "llama-perplexity"), Dir: c.dir}
	common := []string{"--ctx-size", strconv.Itoa(seq), "--file", "corpus.txt", "--n-gpu-layers", "999"}
	if c.GPU == config.NoGPU {
		common = common[:4]
	}
	for _, pass := range []struct {
		args  string
		label string
		into  *float64
		timed bool
	}{
		{"--model F16.gguf --kl-divergence-base logits", "Final estimate: PPL", &c.Peer.ReferencePerplexity, true},
		{"--model Q4_K_M.gguf --kl-divergence-base logits --kl-divergence", "Mean    KLD", &c.Peer.KL, true},
		{"--model Q4_K_M.gguf", "Final estimate: PPL", &c.Peer.CandidatePerplexity, false},
	} {
		figures, took, err := tool.Run(ctx, append(strings.Fields(pass.args), common...), pass.label)
		if err != nil {
			return err
		}
		*pass.into = figures[0]
		if pass.timed {
			c.Peer.Seconds += took.Seconds()
		}
	}
	return nil
}
