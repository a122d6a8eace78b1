package llamacpp_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/smoltest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/model/gguf"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// matchesThePeer holds census to llama-perplexity on the same files: perplexity within 0.01%, mean KL within 1%.
func (r *rig) matchesThePeer(base string, candidates []string, args ...string) map[string]*evidence.Result {
	results := r.score(0)
	want := r.peer(append(args, "--model", base, "--file", "corpus.txt"), "Final estimate: PPL")
	r.t.Logf("base: perplexity %.5f against %.4f", results["base"].Metrics[evidence.PPL], want[0])
	assert.InEpsilon(r.t, want[0], results["base"].Metrics[evidence.PPL], 1e-4)
	for _, name := range candidates {
		got := results[name].Metrics
		want := r.peer(append(args, "--model", name+".gguf", "--kl-divergence"), "Mean PPL(Q)", "Mean    KLD",
			"Same top p", "RMS Δp")
		r.t.Logf("%s: perplexity %.6f against %.6f, KL %.7f against %.6f", name, got[evidence.PPL], want[0],
			got[evidence.KLMean], want[1])
		assert.InEpsilon(r.t, want[0], got[evidence.PPL], 1e-4, name)
		assert.InEpsilon(r.t, want[1], got[evidence.KLMean], 0.01, name)
		// The peer's 16-bit rows can turn a near tie.
		assert.InDelta(r.t, want[2]/100, got[evidence.Top1], 0.01, name)
		assert.InDelta(r.t, want[3]/100, got[evidence.DPRMS], 1e-5, name)
	}
	return results
}

func TestARealModelMatchesLlamaPerplexity(t *testing.T) {
	r, model := newRig(t, toolbox.NewestLlama), smoltest.Model(t)
	r.Write("corpus.txt", corpus.Text[:7000])
	r.settings["stages"], r.models["base"] = "{ppl: {seq: 256}}", strconv.Quote(model)
	r.program("llama-quantize", model, "q8.gguf", "Q8_0", "1")
	r.program("llama-quantize", model, "q4.gguf", "Q4_0", "1")
	r.Write("rare.gguf", withRareTwin(t, model))
	candidates := []string{"q8", "q4", "rare"}
	for _, name := range candidates {
		r.models[name] = name + ".gguf"
	}
	rare := r.matchesThePeer(model, candidates, "--ctx-size", "256")["rare"]
	assert.InDelta(t, 0.01, rare.Metrics[evidence.KLMean], 0.005)
	assert.Contains(t, rare.Scoring.Estimator, "by -ln r")
}

// withRareTwin makes a token that no text holds as likely as " in", which moves about 1% of the mass to it.
func withRareTwin(t *testing.T, model string) string {
	const rare, common, rowBytes = 16, 281, 576 * 2
	header, err := gguf.ReadFile(model)
	require.NoError(t, err)
	content, err := os.ReadFile(model)
	require.NoError(t, err)
	table := header.Tensors[slices.IndexFunc(header.Tensors, func(t gguf.Tensor) bool {
		return t.Name == "token_embd.weight"
	})]
	rows := content[header.DataOffset+table.Offset:]
	copy(rows[rare*rowBytes:], rows[common*rowBytes:][:rowBytes])
	return string(content)
}

func TestOtherKindsOfModelMatchLlamaPerplexity(t *testing.T) {
	for _, build := range builds {
		for kind, c := range map[string]struct {
			toy.Options
			seq int
		}{
			"sliding window":           {toy.Options{SlidingWindow: 64}, 1024},
			"sliding window in a pack": {toy.Options{SlidingWindow: 16}, 64},
			"no BOS":                   {toy.Options{NoBOS: true}, 512},
		} {
			t.Run(fmt.Sprint(build, " ", kind), func(t *testing.T) {
				r := newRig(t, build)
				r.settings["stages"] = fmt.Sprintf("{ppl: {seq: %d}}", c.seq)
				c.Vocabulary = 3000
				r.add("base", toy.NewRandom(toy.Shape{}, c.Options))
				c.Noise = 0.1
				r.add("noisy", toy.NewRandom(toy.Shape{}, c.Options))
				args := []string{"--ctx-size", strconv.Itoa(c.seq)}
				if build == testhost.OldestLlama {
					args = append(args, "--swa-full") // or its cache runs out of room
				}
				results := r.matchesThePeer("base.gguf", []string{"noisy"}, args...)
				assert.Equal(t, strconv.FormatBool(build == testhost.OldestLlama),
					results["base"].Provenance.Effective["swa_full"])
			})
		}
	}
}

func TestAKnobUnderStudyGoesToLlamaPerplexity(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["stages"] = "{ppl: {scorer: llama-perplexity}}"
	r.add("base", toy.NewRandom(toy.Shape{Width: 256}, toy.Options{}))
	r.models["q4"] = "{path: base.gguf, knobs: {cache-type-k: q4_0}}"
	r.models["typo"] = "{path: base.gguf, knobs: {cache-typo-k: q4_0}}"
	results := r.score(3)
	requireProblem(t, results["typo"], evidence.CauseBadInput, "refused one of its flags")
	assert.Equal(t, "q4_0/f16", results["q4"].Provenance.Effective["kv_cache"])

	r.peer([]string{"--model", "base.gguf", "--file", "corpus.txt"}, "Final estimate: PPL")
	want := r.peer([]string{"--model", "base.gguf", "--kl-divergence", "--cache-type-k", "q4_0"}, "Mean PPL(Q)",
		"Mean    KLD")
	assert.InEpsilon(t, want[0], results["q4"].Metrics[evidence.PPL], 1e-5)
	assert.InEpsilon(t, want[1], results["q4"].Metrics[evidence.KLMean], 0.01)
}

func TestAnImageUnderStudyReadsTheReferencesDump(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{}))
	r.models["old"] = "{path: base.gguf, image: " + r.LlamaImage(testhost.OldestLlama) + "}"
	results := r.score(0)
	assert.NotEqual(t, results["base"].Provenance.Effective["library"], results["old"].Provenance.Effective["library"])
	assert.Less(t, results["old"].Metrics[evidence.KLMean], 1e-4)
}
