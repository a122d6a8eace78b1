package portability

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/testhost"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// A batch holds two windows, so there are two lanes, and the cache is cleared between two batches.
const seq, windows = 128, 4

var text = corpus.Text[:windows*seq+10]

// platform is a census and a llama.cpp of one architecture.
type platform struct {
	census   []string
	programs string
}

// scores are what a platform measures of a reference and a candidate.
type scores struct {
	perplexity, kl float64
	positions      []evidence.Position // the candidate's
	effective      evidence.Fields
}

func (p platform) score(t *testing.T, reference, candidate *toy.Model) (s scores) {
	h := testhost.New(t)
	job := scorer.Job{
		Request: kl.Request{Dump: h.Path("dump"), Seq: seq}, Programs: p.programs, Corpus: h.Write("corpus", text),
		Output: h.Dir, GPU: config.NoGPU, Batch: 2 * seq, Threads: 1,
	}
	pass := func(model *toy.Model) []evidence.Position {
		var err error
		job.Model, err = model.Write(h.Path("model"))
		require.NoError(t, err)
		job.Reference = model == reference
		jobJSON, err := json.Marshal(job)
		require.NoError(t, err)
		output := h.Run(p.census[0], slices.Concat(p.census[1:], []string{"scorer", string(jobJSON)})...).Exits(0)
		for line := range strings.Lines(output.Stderr) {
			event, _ := scorer.ParseEvent(line)
			s.effective = s.effective.With(event.Effective)
		}
		score, err := scorer.ReadScore(job.Output)
		require.NoError(t, err)
		require.Len(t, score.Positions, windows*(seq/2-1))
		return score.Positions
	}
	var nll float64
	for _, position := range pass(reference) {
		nll += float64(position.NLL)
	}
	s.positions = pass(candidate)
	count := float64(len(s.positions))
	for _, position := range s.positions {
		s.kl += float64(position.KL) / count
	}
	s.perplexity = math.Exp(nll / count)
	t.Logf("%s: perplexity %.6f, KL %.8f", s.effective["library"], s.perplexity, s.kl)
	return s
}

func emulatedArm(t *testing.T) platform {
	qemu, root := testhost.Program(t, "qemu-aarch64"), testhost.ArmRoot(t)
	binary := filepath.Join(t.TempDir(), "census")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary,
		"census/cmd/census")
	build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, string(output))
	// The default CPU has SVE and pointer authentication, which are slow to emulate.
	return platform{[]string{qemu, "-cpu", "neoverse-n1", "-L", root, binary}, filepath.Join(root, "usr", "bin")}
}

func TestTheScorerOnArm64(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the other tests run this architecture's scorer")
	}
	t.Parallel()
	amd := platform{programs: testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))}
	amd.census = []string{testhost.Census(t)}
	arm := emulatedArm(t)

	t.Run("gives a bigram's exact figures", func(t *testing.T) {
		reference := toy.NewBigram(text, toy.BigramOptions{})
		candidate := toy.NewBigram(text, toy.BigramOptions{Options: toy.Options{Noise: 0.3, NoiseSeed: 1}})
		got, pairs := arm.score(t, reference.Model, candidate.Model), reference.Pairs(text, seq, seq/2)
		assert.InEpsilon(t, reference.Perplexity(pairs), got.perplexity, 1e-4)
		assert.InEpsilon(t, reference.KL(candidate, pairs), got.kl, 1e-3)
		assert.Contains(t, got.effective["system"], "NEON = 1")
	})

	t.Run("agrees with amd64 where attention matters", func(t *testing.T) {
		reference := toy.NewRandom(toy.Shape{}, toy.Options{SlidingWindow: 32})
		candidate := toy.NewRandom(toy.Shape{}, toy.Options{SlidingWindow: 32, Noise: 0.3, NoiseSeed: 1})
		want, got := amd.score(t, reference, candidate), arm.score(t, reference, candidate)
		assert.InEpsilon(t, want.perplexity, got.perplexity, 1e-4)
		assert.InEpsilon(t, want.kl, got.kl, 1e-4)
		var furthest float64
		for i, position := range want.positions {
			furthest = max(furthest, math.Abs(float64(position.NLL-got.positions[i].NLL)))
		}
		t.Logf("the largest difference at one position is %.2g nats", furthest)
		assert.Less(t, furthest, 0.01)
		assert.Equal(t, "2", got.effective["sequences_a_batch"])
		assert.Equal(t, "false", got.effective["swa_full"])
	})
}

func TestTheBackEndsOfAnArmBuildArePartOfIt(t *testing.T) {
	root := testhost.ArmRoot(t)
	backends, err := filepath.Glob(filepath.Join(root, "usr/lib/*/ggml/*/libggml-cpu-armv8*"))
	require.NoError(t, err)
	require.NotEmpty(t, backends)
	assert.Subset(t, libllama.Near(filepath.Join(root, "usr", "bin")), backends)
}
