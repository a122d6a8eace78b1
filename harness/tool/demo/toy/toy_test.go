package toy_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/llamacpptest"
	"census/harness/dev/testhost"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

const seq = 128

var text = corpus.Text[:1100] + " café\n"

// llamaPerplexity runs the real tool on text and returns the number that follows label.
func llamaPerplexity(t *testing.T, build int, model *toy.Model, label string, args ...string) float64 {
	dir := t.TempDir()
	path, err := model.Write(filepath.Join(dir, "toy"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "text"), []byte(text), 0o600))
	args = append(args, "-m", path, "-f", "text", "-c", strconv.Itoa(seq), "-b", strconv.Itoa(seq))
	return llamacpptest.Perplexity(t, build, dir, args, label)[0]
}

const lastWindow = "[8]" // the running perplexity

func TestPerplexityIsTheClosedForm(t *testing.T) {
	for name, options := range map[string]toy.BigramOptions{
		"plain":           {},
		"no BOS":          {Options: toy.Options{NoBOS: true}},
		"sliding window":  {Options: toy.Options{SlidingWindow: 32}},
		"other tokenizer": {Options: toy.Options{OtherTokenizer: true, Vocabulary: 1000}},
		"noisy shards":    {Options: toy.Options{Noise: 0.5, Shards: 3}},
		"rare token":      {RareMass: 0.01},
	} {
		model := toy.NewBigram(corpus.Text, options)
		for _, build := range []int{testhost.OldestLlama, toolbox.NewestLlama} {
			want := model.Perplexity(model.Pairs(text, seq, seq/2))
			assert.InDelta(t, want, llamaPerplexity(t, build, model.Model, lastWindow), 1e-4, "%s, build %d",
				name, build)
		}
	}
}

func TestKLIsTheClosedForm(t *testing.T) {
	reference := toy.NewBigram(corpus.Text, toy.BigramOptions{})
	candidate := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Noise: 0.3}, RareMass: 0.01})
	base := []string{"--kl-divergence-base", filepath.Join(t.TempDir(), "logits")}
	llamaPerplexity(t, toolbox.NewestLlama, reference.Model, lastWindow, base...)
	got := llamaPerplexity(t, toolbox.NewestLlama, candidate.Model, "Mean    KLD", append(base, "--kl-divergence")...)
	assert.InEpsilon(t, reference.KL(candidate, reference.Pairs(text, seq, seq/2)), got, 0.002)
}

func TestNaNSpoilsTheFirstWindow(t *testing.T) {
	model := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{NaN: true}})
	assert.Equal(t, "NaN",
		strconv.FormatFloat(llamaPerplexity(t, toolbox.NewestLlama, model.Model, "[1]"), 'g', -1, 64))
}

func TestAttentionMattersInARandomModel(t *testing.T) {
	perplexity := func(window int) float64 {
		return llamaPerplexity(t, toolbox.NewestLlama, toy.NewRandom(toy.Shape{}, toy.Options{SlidingWindow: window}),
			lastWindow)
	}
	near, far := perplexity(8), perplexity(seq)
	assert.InEpsilon(t, near, perplexity(8), 1e-6, "the weights are seeded")
	assert.Greater(t, max(near/far, far/near), 1.02)
}
