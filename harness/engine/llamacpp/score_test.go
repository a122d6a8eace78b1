package llamacpp_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

func TestBothScorersMatchTheClosedForm(t *testing.T) {
	for _, build := range builds {
		for _, scorer := range []string{"built-in", "llama-perplexity"} {
			t.Run(fmt.Sprint(build, scorer), func(t *testing.T) {
				r, wide := newRig(t, build), toy.Options{Vocabulary: 2001}
				r.settings["stages"] = "{ppl: {worst: 3, scorer: " + scorer + "}}"
				base := r.addBigram("base", toy.BigramOptions{Options: wide})
				r.addBigram("shards", toy.BigramOptions{Options: toy.Options{Vocabulary: 2001, Shards: 3}})
				candidates := map[string]*toy.Bigram{
					"noisy": r.addBigram("noisy",
						toy.BigramOptions{Options: toy.Options{Vocabulary: 2001, Noise: 0.2}}),
					"rare": r.addBigram("rare", toy.BigramOptions{Options: wide, RareMass: 0.01}),
				}
				results, pairs := r.score(0), base.Pairs(prose, 512, 256)

				reference := results["base"]
				assert.InEpsilon(t, base.Perplexity(pairs), reference.Metrics[evidence.PPL], 1e-4)
				assert.Equal(t, float64(len(pairs)), reference.Metrics[evidence.Positions])
				assert.Less(t, reference.Scoring.DumpBytes, int64(1300*len(pairs)))
				assert.Subset(t, reference.Provenance.Effective, evidence.Fields{"threads": "1", "ubatch_size": "512"})
				requireIdentical(t, results["shards"])
				for name, candidate := range candidates {
					assert.InEpsilon(t, candidate.Perplexity(pairs), results[name].Metrics[evidence.PPL], 1e-4, name)
					assert.InEpsilon(t, base.KL(candidate, pairs), results[name].Metrics[evidence.KLMean], 0.01, name)
				}

				passages := r.passages(results["noisy"])
				require.Len(t, passages, 3)
				at := int(passages[0].Sequence*512+passages[0].Offset) - 1 // less the BOS
				assert.Equal(t, results["noisy"].Metrics[evidence.KLMax], passages[0].KL)
				assert.Equal(t, []string{prose[at-32 : at], prose[at : at+1]},
					[]string{passages[0].Context, passages[0].Target})
				assert.Greater(t, passages[0].CandidateTop[0].Probability, passages[0].CandidateTop[2].Probability)
			})
		}
	}
}

func TestScoreAllTakesEveryPosition(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["stages"] = "{ppl: {score: all, seq: 100, windows: 500}}" // five windows share a batch
	base := r.addBigram("base", toy.BigramOptions{})
	result, pairs := r.score(0)["base"], base.Pairs(prose, 100, 0)
	assert.InEpsilon(t, base.Perplexity(pairs), result.Metrics[evidence.PPL], 1e-5)
	assert.Equal(t, float64(63*99), result.Metrics[evidence.Positions])
	assert.Contains(t, strings.Join(result.Notices, ""), "asks for 500, but the corpus holds 63")
}

func TestSpreadWindowsAreThoseOfAFullPass(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{}))
	all := r.positions(r.score(0)["base"])
	r.settings["stages"] = "{ppl: {windows: 3}}"
	some := r.positions(r.score(0)["base"])
	require.Len(t, some, 3*255)
	for i, position := range some {
		require.Equal(t, all[(2+4*(i/255))*255+i%255].NLL, position.NLL)
	}
}

func TestADumpRepeatsHoweverTheCorpusWasSaved(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{Vocabulary: 1000}))
	// As in Hugging Face's cache, the file that is read has lost its name.
	blob := r.Path("blobs, é:1", "0123abcd")
	require.NoError(t, os.Mkdir(filepath.Dir(blob), 0o700))
	require.NoError(t, os.Rename(r.Path("base.gguf"), blob))
	require.NoError(t, os.Symlink(blob, r.Path("base.gguf")))
	clean := r.score(0)["base"]

	r.Write("corpus.txt", "\ufeff"+strings.ReplaceAll(prose, "\n", "\r\n"))
	again := r.score(0, "--fresh")["base"]
	assert.NotEqual(t, clean.ID, again.ID)
	assert.Equal(t, clean.Scoring.Dump, again.Scoring.Dump)
	assert.Subset(t, again.Scoring.Text, evidence.Fields{"byte_order_mark": "dropped", "tokens": "6301"})
}

func TestTheNoiseFloorRunsAtAnotherBatchSize(t *testing.T) {
	for _, scorer := range []string{"built-in", "llama-perplexity"} {
		t.Run(scorer, func(t *testing.T) {
			r := newRig(t, toolbox.NewestLlama)
			r.settings["stages"] = "{ppl: {noise_floor: true, scorer: " + scorer + "}}"
			r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{}))
			floor := r.score(0)["floor"]
			assert.Equal(t, "256", floor.Provenance.Effective["ubatch_size"])
			assert.InDelta(t, 0, floor.Metrics[evidence.KLMax], 1e-4)
			assert.Equal(t, float64(12*255), floor.Metrics[evidence.Positions])
		})
	}
}

func TestABrokenRunGivesItsCauseAndNoNumber(t *testing.T) {
	for _, scorer := range []string{"built-in", "llama-perplexity"} {
		t.Run(scorer, func(t *testing.T) {
			r := newRig(t, toolbox.NewestLlama)
			r.settings["stages"] = "{ppl: {scorer: " + scorer + "}}"
			for name, options := range map[string]toy.Options{
				"base": {}, "nan": {NaN: true}, "swapped": {OtherTokenizer: true}, "wider": {Vocabulary: 300},
				"short": {Context: 256}, "cut": {},
			} {
				r.addBigram(name, toy.BigramOptions{Options: options})
			}
			require.NoError(t, os.Truncate(r.Path("cut.gguf"), 100_000))
			results := r.score(1)
			requireProblem(t, results["nan"], evidence.CauseNotFinite, "NaN")
			requireProblem(t, results["swapped"], evidence.CauseBadInput, "another tokenizer")
			requireProblem(t, results["swapped"], evidence.CauseBadInput,
				`is "t", and the reference's is "e"; 2 of its 256 tokens differ`)
			assert.Greater(t, results["wider"].Metrics[evidence.KLMean], 0.0,
				"appended tokens take mass from the shared ones")
			requireProblem(t, results["short"], evidence.CauseBadInput, "past the model's trained context of 256")
			requireProblem(t, results["cut"], evidence.CauseBadCheckpoint, "could not load")

			r.Write("corpus.txt", prose[:300]+".")
			requireProblem(t, r.score(1)["base"], evidence.CauseBadInput, "too short: it has 302 tokens")

			r.Write("corpus.txt", prose)
			r.models = map[string]string{"base": r.models["nan"]}
			requireProblem(t, r.score(1)["base"], evidence.CauseNotFinite, "NaN")
		})
	}
}

func TestQuickStopsOnceTheGatesAreDecided(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["stages"] = "{ppl: {seq: 24}}"
	base := r.addBigram("base", toy.BigramOptions{})
	r.addBigram("good", toy.BigramOptions{Options: toy.Options{Noise: 0.1}})
	r.addBigram("bad", toy.BigramOptions{Options: toy.Options{Noise: 0.4}})
	near := r.addBigram("near", toy.BigramOptions{Options: toy.Options{Noise: 0.2}})
	r.settings["gates"] = fmt.Sprintf("{kl_mean: {max: %g}}", base.KL(near, base.Pairs(prose, 24, 12))*1.001)
	quick := r.score(1, "--quick")
	for _, name := range []string{"good", "bad"} {
		assert.True(t, quick[name].Partial, name)
		assert.Equal(t, 32, quick[name].Scoring.Sequences, name)
		assert.Equal(t, []evidence.Metric{evidence.KLMean}, quick[name].Decided, name)
	}
	assert.False(t, quick["near"].Partial)

	full := r.score(1)
	assert.Equal(t, 262, full["good"].Scoring.Sequences, "a partial result is not reused")
	some, same := stats.Pair(r.positions(quick["good"]), r.positions(full["good"]))
	require.Len(t, some, 32*11)
	for i := range some {
		require.InDelta(t, same[i].NLL, some[i].NLL, 1e-5)
	}
}

func TestADryRunNeedsNoDumpAndNoGPU(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["gpu"] = "rocm"
	r.addBigram("base", toy.BigramOptions{})
	r.addBigram("other", toy.BigramOptions{RareMass: 0.01})
	r.models["base"] = "{path: base.gguf, n-gpu-layers: 7}"
	plan := r.census("run", "ref", "cand", "--dry-run").Exits(0).Stdout
	assert.Regexp(t, `(?s)"reference":true.*"gpu_layers":7,.*"gpu_layers":999,`, plan)

	r.settings["stages"] = "{ppl: {scorer: llama-perplexity}}"
	r.settings["knobs"] = "{cache-type-k: q8_0, no-mmap: true, jinja: true}"
	plan = r.census("run", "ref", "cand", "--dry-run").Exits(0).Stdout
	assert.Regexp(t, `(?s)--cache-type-k q8_0 --n-gpu-layers 7 --no-mmap\n.*--n-gpu-layers 999`, plan)
}

func TestAKnobInCapitalsIsAVariableOfEveryProcess(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.addBigram("base", toy.BigramOptions{})
	r.settings["knobs"] = "{HSA_OVERRIDE_GFX_VERSION: 11.0.0}"
	for _, scorer := range []string{"built-in", "llama-perplexity"} {
		r.settings["stages"] = "{ppl: {scorer: " + scorer + "}, niah: {depths: [512]}}"
		plan := r.census("run", "ref", "niah", "--dry-run").Exits(0).Stdout
		assert.Equal(t, 2, strings.Count(plan, " -e HSA_OVERRIDE_GFX_VERSION=11.0.0 "), plan)
		assert.NotContains(t, plan, "--HSA")
	}
}

func TestSettingsThatWouldBeDroppedAreConfigErrors(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["image"] = "localhost/none"
	r.addBigram("base", toy.BigramOptions{})
	r.models["other"] = "{path: base.gguf, tokenizer: base.gguf, knobs: {no-kv-offload: true}}"
	r.settings["knobs"] = "{ngl: 9, ctx-size: 4096, threads: many, batch-sise: 8, mlock: false, lora: a.gguf, " +
		"LLAMA_ARG_CTX_SIZE: 9, BATCH_SIZE: 8}"
	r.settings["stages"] = "{ppl: {seq: 0, chunk: 1024, score: half}}"
	problems := r.census("run", "ref").Exits(2).Stderr
	for _, want := range []string{
		`knobs.ngl: write the long flag without its dashes: "n-gpu-layers"`, "knobs.ctx-size: census sizes the context",
		"knobs.threads: write a whole number", `did you mean "batch-size"?`, "knobs.mlock: `false` is no flag",
		"knobs.lora: the container sees",
		"checkpoints.other.knobs.no-kv-offload: the built-in scorer cannot set this", "checkpoints.other.tokenizer: ",
		"knobs.LLAMA_ARG_CTX_SIZE: this stands for a flag", "knobs.BATCH_SIZE: write the long flag",
		"stages.ppl.seq: ", "stages.ppl.chunk: ", "stages.ppl.score: ",
	} {
		assert.Contains(t, problems, want)
	}

	r.Write("chat.jsonl", "{}")
	r.settings["corpus"] = "chat.jsonl"
	r.settings["stages"] = "{ppl: {scorer: llama-perplexity, score: all, windows: 8}}"
	problems = r.census("run", "ref", "--quick").Exits(2).Stderr
	for _, want := range []string{"stages.ppl.score: ", "stages.ppl.windows: ", "drop --quick", "corpus.chat: "} {
		assert.Contains(t, problems, want)
	}
	assert.NotContains(t, problems, "no-kv-offload")
}
