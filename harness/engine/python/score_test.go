package python_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/smoltest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/report/comparison"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toy"
)

// exactLlama keeps llama.cpp from rounding its cache to 16 bits.
var exactLlama = config.Knobs{"cache-type-k": "f32", "cache-type-v": "f32", "flash-attn": "off"}

// vLLM runs on stand-in kernels throughout; see package pythontest.
func TestEveryEngineGivesTheSameWeightsOneTable(t *testing.T) {
	r := newRig(t)
	r.settings["stages"] = object{"ppl": object{"seq": 64, "windows": 12, "noise_floor": true}}
	r.addFolder("base", random(toy.Options{Shards: 2}))
	r.addFile("file", random(toy.Options{}), exactLlama)
	r.on("mlx", "mlx", "base", nil)
	r.on("vllm", "batched", "base", config.Knobs{"dtype": "float32"})
	// A batch that is shorter than a window cuts it in pieces.
	r.on("mlx", "mlx in pieces", "base", config.Knobs{"batch-size": "20"})
	r.on("vllm", "in pieces", "base", config.Knobs{"dtype": "float32", "max-num-batched-tokens": "20"})

	results := r.run(0, "ref", "cand")
	for _, job := range []string{
		"floor base", "cand file", "cand mlx", "cand batched", "cand mlx in pieces", "cand in pieces",
	} {
		requireSamePredictions(t, results[job], 12*31)
	}
	assert.Equal(t, "vllm", results["cand batched"].Protocol[evidence.FieldEngine])
	assert.NotContains(t, results["cand file"].Protocol, "knobs.OMP_NUM_THREADS", "another engine inherits no knobs")
	assert.Equal(t, "float32", results["cand batched"].Provenance.Effective["dtype"])

	var compared comparison.Comparison
	require.NoError(t, json.Unmarshal([]byte(r.Census("compare", "--format", "json").Exits(0).Stdout), &compared))
	require.Len(t, compared.Tables, 1)
	engines := map[string]string{}
	for _, row := range compared.Tables[0].Rows {
		engines[row.Label] = compared.Tables[0].TargetOf(row)[evidence.FieldEngine]
	}
	assert.Equal(t, map[string]string{
		"base": "transformers", "noise floor": "transformers", "file": "llama.cpp",
		"mlx": "mlx", "mlx in pieces": "mlx", "batched": "vllm", "in pieces": "vllm",
	}, engines)
}

func TestARealModelsKLIsThatOfItsWholeVocabulary(t *testing.T) {
	r, folder := newRig(t), smoltest.Folder(t)
	r.settings["stages"] = object{"ppl": object{"seq": 128}}
	r.Write("corpus.txt", corpus.Text[:2400])
	script := filepath.Join(testhost.Root(), "harness/engine/python/testdata/full_kl.py")
	var kl, ppl float64
	_, err := fmt.Sscan(r.Run("OMP_NUM_THREADS=1", r.python+"/python3", script, folder, "rounded", "corpus.txt",
		"128").Exits(0).Stdout, &kl, &ppl)
	require.NoError(t, err)
	wide := config.Knobs{"dtype": "float32"}
	r.on("transformers", "base", folder, wide)
	r.on("transformers", "rounded", "rounded", nil)
	r.on("transformers", "bf16", folder, nil)
	r.on("vllm", "vllm", folder, wide)

	results := r.run(0, "ref", "cand")
	assert.InEpsilon(t, ppl, results["ref base"].Metrics[evidence.PPL], 1e-5)
	assert.InEpsilon(t, kl, results["cand rounded"].Metrics[evidence.KLMean], 0.01)
	t.Logf("KL %g, against %g over the whole vocabulary", results["cand rounded"].Metrics[evidence.KLMean], kl)
	requireSamePredictions(t, results["cand vllm"], results["ref base"].Metrics[evidence.Positions])
	assert.Equal(t, "bfloat16", results["cand bf16"].Provenance.Effective["dtype"])
	assert.InDelta(t, 0.001, results["cand bf16"].Metrics[evidence.KLMean], 0.0008,
		"16-bit rows cost about what 8-bit weights do")
}

func TestARealModelGivesTheSameOnMLXAndAsAGGUF(t *testing.T) {
	r := newRig(t)
	r.settings["stages"] = object{"ppl": object{"seq": 16, "windows": 1}} // MLX is slow on a CPU
	r.on("transformers", "base", smoltest.Folder(t), config.Knobs{"dtype": "float32"})
	r.on("mlx", "mlx", smoltest.Folder(t), config.Knobs{"dtype": "float32"})
	r.on("llama.cpp", "file", smoltest.Model(t), exactLlama)
	results := r.run(0, "ref", "cand")
	requireSamePredictions(t, results["cand mlx"], 7)
	assert.Less(t, results["cand file"].Metrics[evidence.KLMean], 1e-5,
		"llama.cpp rounds its activations for F16 weights")
	assert.Empty(t, results["settings file"].Differences, "a faithful conversion has the same settings")
	r.settings["reference"] = "file"
	assert.Empty(t, r.run(0, "settings")["settings mlx"].Differences)
}

func TestOtherArchitecturesGiveTheirOwnLogProbabilities(t *testing.T) {
	r := newRig(t)
	r.addFolder("base", random(toy.Options{}))
	r.Run(r.python+"/python3", filepath.Join(testhost.Root(), "harness/engine/python/testdata/architectures.py"),
		"base").Exits(0)
	names := []string{"soft cap", "experts", "recurrent", "multimodal"}
	for _, name := range names {
		r.on("transformers", name, name, nil)
	}
	results := r.run(1, "ref", "cand") // their settings are not the reference's
	for _, name := range names {
		result := results["cand "+name]
		require.Nil(t, result.Problem, name)
		assert.Equal(t, 12*31.0, result.Metrics[evidence.Positions], name)
		gap, err := strconv.ParseFloat(result.Provenance.Effective["row_check_nats"], 64)
		require.NoError(t, err)
		assert.Less(t, gap, 1e-4, name)
	}
}

func TestConversationsAreCutAsLlamaCppCutsThem(t *testing.T) {
	r := newRig(t)
	var lines []string
	for i := range 9 {
		line, err := json.Marshal(object{"messages": []object{
			{"role": "user", "content": prose[:10*i+5]}, {"role": "assistant", "content": prose[200 : 220+7*i]},
		}})
		require.NoError(t, err)
		lines = append(lines, string(line))
	}
	r.settings["corpus"], r.settings["stages"] = r.Write("chat.jsonl", strings.Join(lines, "\n")), nil
	model := random(toy.Options{NoBOS: true})
	r.addFolder("base", model)
	r.addFile("file", model, exactLlama)
	fromFolder := r.run(0, "ref", "cand")
	positions := fromFolder["ref base"].Metrics[evidence.Positions]
	requireSamePredictions(t, fromFolder["cand file"], positions)

	r.settings["reference"] = "file"
	fromFile := r.run(0, "ref", "cand")
	requireSamePredictions(t, fromFile["cand base"], positions)
	assert.InEpsilon(t, fromFolder["ref base"].Metrics[evidence.PPL], fromFile["ref file"].Metrics[evidence.PPL], 1e-4)
}

func TestQuickStopsEarlyAndKLIsTheTables(t *testing.T) {
	r := newRig(t)
	r.settings["stages"] = object{"ppl": object{"seq": 24}}
	r.settings["gates"] = object{"kl_mean": object{"max": 0.005}}
	base := toy.NewBigram(prose, toy.BigramOptions{})
	noisy := toy.NewBigram(prose, toy.BigramOptions{Options: toy.Options{Noise: 0.4}})
	r.addFolder("base", base.Model)
	r.addFolder("noisy", noisy.Model)
	quick := r.run(1, "ref", "cand", "--quick")["cand noisy"]
	assert.True(t, quick.Partial)
	assert.Equal(t, 32, quick.Scoring.Sequences)
	full := r.run(1, "cand")["cand noisy"]
	assert.InEpsilon(t, base.KL(noisy, base.Pairs(prose, 24, 12)), full.Metrics[evidence.KLMean], 1e-3)
}

// movedHead stands in for a version of transformers in which the shim's rows are no longer the model's own.
const movedHead = `
import torch
real = torch.nn.Linear.forward
torch.nn.Linear.forward = lambda self, x: real(self, x) * (2 if self.out_features == 256 and len(x) == 1 else 1)
`

func TestABrokenCheckpointGivesItsCauseAndNoNumber(t *testing.T) {
	r := newRig(t)
	for name, options := range map[string]toy.Options{
		"base": {}, "nan": {NaN: true}, "swapped": {OtherTokenizer: true}, "short": {Context: 32}, "deeper": {},
		"code": {}, "moved": {}, "typo": {},
	} {
		r.addFolder(name, random(options))
	}
	r.edit("deeper/config.json", object{"num_hidden_layers": 3})
	r.edit("code/config.json", object{
		"model_type": "own", "auto_map": object{"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
	})
	r.Write("code/own.py", `raise SystemExit("the checkpoint's own code ran")`)
	r.on("transformers", "trusted", "code", config.Knobs{"trust-remote-code": "true"})
	r.on("transformers", "moved", "base",
		config.Knobs{"PYTHONPATH": filepath.Dir(r.Write("patch/sitecustomize.py", movedHead))})
	r.on("transformers", "typo", "base", config.Knobs{"dtyep": "float32"})

	results := r.run(1, "ref", "cand")
	requireProblem(t, results["cand nan"], evidence.CauseNotFinite, "NaN")
	requireProblem(t, results["cand swapped"], evidence.CauseBadInput, `token 101 is "t", and the reference's is "e"`)
	requireProblem(t, results["cand short"], evidence.CauseBadInput, "past the model's trained context of 32")
	requireProblem(t, results["cand deeper"], evidence.CauseBadCheckpoint, "would fill at random: model.layers.2.")
	requireProblem(t, results["cand code"], evidence.CauseUnsupported, "only by running its own code")
	requireProblem(t, results["cand moved"], evidence.CauseUnsupported, "nats from its own log-probabilities")
	requireProblem(t, results["cand typo"], evidence.CauseBadInput, "refused one of its options")
	for name, trusted := range map[string]bool{"code": false, "trusted": true} {
		log, err := store.Results(r.Path("results")).ReadArtifact(results["cand "+name], evidence.ArtifactLog)
		require.NoError(t, err)
		assert.Equal(t, trusted, bytes.Contains(log, []byte("own code ran")), name)
	}
}

func TestAnImageGivesTheHostsNumbers(t *testing.T) {
	t.Parallel()
	r := rigOn(t, testhost.Podman(t))
	r.addFolder("base", random(toy.Options{}))
	r.addFolder("noisy", random(toy.Options{Noise: 0.3}))
	r.edit("noisy/config.json", object{"head_dim": 32}) // so that the settings need the image too
	onHost := r.run(0, "ref", "cand")

	delete(r.settings, "programs")
	r.settings["runtime"], r.settings["image"] = "podman", r.PythonImage()
	inImage := r.run(0, "ref", "cand")
	assert.Contains(t, inImage["cand noisy"].Provenance.Containers[0].Command, "--network=none")
	assert.Greater(t, inImage["cand noisy"].Metrics[evidence.KLMean], 0.01)
	assert.Equal(t, onHost["cand noisy"].Metrics, inImage["cand noisy"].Metrics)
	assert.Empty(t, r.Containers())
}

func TestCheckChoosesAnEngineForEachFormat(t *testing.T) {
	r := newRig(t)
	r.addFolder("base", toy.NewBigram(prose, toy.BigramOptions{}).Model)
	llama := r.addFile("noisy", toy.NewBigram(prose, toy.BigramOptions{Options: toy.Options{Noise: 0.1}}).Model,
		nil)["programs"]
	programs := fmt.Sprint(r.python, ":", llama)
	output := r.Census("check", "base", "noisy.gguf", "--programs", programs, "--corpus", "corpus.txt",
		"--stages", "cand").Exits(0)
	assert.Regexp(t, `(?s)engine +transformers, gpu none.*engine +llama.cpp, gpu none`, output.Stderr)
	assert.Regexp(t, `noisy .* pass\n`, output.Stdout)
	assert.Contains(t, output.Stderr, "--programs "+programs)
}
