package stages_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/machinetest"
	"census/harness/dev/servertest"
	"census/harness/dev/smoltest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model/gguf"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
	"census/stages/probe"
)

func writeToy(t *testing.T, h *testhost.Host, name string, model *toy.Model) string {
	t.Helper()
	path, err := model.Write(h.Path(name))
	require.NoError(t, err)
	return path
}

func bigram(options toy.Options) *toy.Model {
	return toy.NewBigram(corpus.Text, toy.BigramOptions{Options: options}).Model
}

func configureLlama(h *testhost.Host, build int, more string) {
	h.Write("census.yaml", "engine: llama.cpp\nknobs: {threads: 1}\nimage: "+h.LlamaImage(build)+"\n"+more)
}

func logOf(t *testing.T, h *testhost.Host, result *evidence.Result) string {
	t.Helper()
	log, _ := store.Results(h.Path("results")).ReadArtifact(result, evidence.ArtifactLog) // a quiet job has none
	return string(log)
}

// loads counts the containers that ran llama-server, which says this once in each.
func loads(t *testing.T, h *testhost.Host, results map[string]*evidence.Result) (count int) {
	t.Helper()
	for _, result := range results {
		count += strings.Count(logOf(t, h, result), "main: loading model")
	}
	return count
}

func lengthsOf(t *testing.T, result *evidence.Result) []probe.Length {
	t.Helper()
	var details probe.Details
	require.NoError(t, json.Unmarshal(result.Details, &details), "%+v", result.Problem)
	return details.Lengths
}

func TestLlamaServerIsLoadedOnceForAllStages(t *testing.T) {
	t.Parallel()
	for _, build := range []int{testhost.OldestLlama, toolbox.NewestLlama} {
		t.Run(strconv.Itoa(build), func(t *testing.T) {
			h := testhost.Podman(t)
			writeToy(t, h, "a", bigram(toy.Options{Context: 1024}))
			sharded := writeToy(t, h, "b", bigram(toy.Options{Context: 1024, Shards: 2}))
			configureLlama(h, build, fmt.Sprintf(`
cache: %s
reference: a
checkpoints: {a: a.gguf, b: %s}
stages: {niah: {depths: [400, 500]}, probe: {lengths: [512, 1024, 4096], repeats: 1}}`,
				strings.Repeat("too-long-for-a-socket", 8), sharded))

			results := servertest.Results(t, h, h.Census("run", "--json", "niah", "probe", "api").Exits(1).Record())
			assert.Equal(t, 2, loads(t, h, results))
			assert.Empty(t, h.Containers())
			assert.Equal(t, evidence.Metrics{evidence.Hits: 0, evidence.Cases: 18, evidence.HitRate: 0},
				results["niah b"].Metrics)
			assert.Equal(t, results["niah a"].Cases, results["niah b"].Cases)

			probed := results["probe b"]
			assert.Equal(t, evidence.Failed, probed.Status, "a bigram cannot repeat a code")
			assert.Equal(t, "1024", probed.Provenance.Effective["context"])
			require.Len(t, probed.Provenance.Containers, 1)
			assert.Contains(t, probed.Provenance.Containers[0].Command, "--network=none")
			lengths := lengthsOf(t, probed)
			assert.Equal(t, []bool{true, true, false},
				[]bool{lengths[0].Accepted, lengths[1].Accepted, lengths[2].Accepted})
			assert.Equal(t, "server", lengths[1].Clock)
			assert.Positive(t, lengths[1].CacheBytes)
			assert.Greater(t, lengths[1].PeakBytes, lengths[1].CacheBytes)

			checks := results["api b"].Checks
			assert.Equal(t, evidence.NotApplicable, checks[0].Outcome, checks[0])
			assert.Equal(t, evidence.Fail, checks[22].Outcome, "llama-server takes a temperature of -1")
			for _, number := range []int{9, 13, 14, 16, 22, 26, 29} {
				assert.Equal(t, evidence.Pass, checks[number-1].Outcome, checks[number-1])
			}
		})
	}
}

func TestLlamaServerReadsAHaystackOnceEvenWithASlidingWindow(t *testing.T) {
	t.Parallel()
	for _, build := range []int{testhost.OldestLlama, toolbox.NewestLlama} {
		h := testhost.Podman(t)
		writeToy(t, h, "m", toy.NewRandom(toy.Shape{Layers: 1, Width: 32}, toy.Options{SlidingWindow: 128}))
		configureLlama(h, build, "checkpoints: {m: m.gguf}\nstages: {niah: {depths: [4096], max_tokens: 16}}")
		result := servertest.Results(t, h, h.Census("run", "--json", "niah").Exits(0).Record())["niah m"]
		prefilled := 0
		for _, match := range regexp.MustCompile(`prompt eval time =.*/ +(\d+) tokens`).FindAllStringSubmatch(logOf(t,
			h, result), -1) {
			tokens, _ := strconv.Atoi(match[1])
			prefilled += tokens
		}
		assert.InDelta(t, 3*4096, prefilled, 500, "build %d", build)
	}
}

func TestLlamaServerInAnImageLaidOutAsTheOfficialOnes(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	bin := testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))
	var onPath toolbox.Image
	require.NoError(t, onPath.AddPrograms(t.Context(), "/app", filepath.Dir(bin), filepath.Join(bin, "llama-server")))
	files := map[string]string{}
	for inside, file := range onPath.Files {
		files[strings.Replace(inside, "/usr/local/lib/", "/app/", 1)] = file
	}
	image := h.Import("official-server", testhost.Image{
		Files: files, Changes: []string{
			`ENTRYPOINT ["/app/llama-server"]`, "ENV LLAMA_ARG_HOST=0.0.0.0", "WORKDIR /app",
		},
	})
	writeToy(t, h, "m", bigram(toy.Options{}))
	// So small a batch stays off MKL, most of which this image lacks.
	h.Write("census.yaml", "engine: llama.cpp\nimage: "+image+
		"\nknobs: {threads: 1, ubatch-size: 16}\ncheckpoints: {m: m.gguf}\nstages: {niah: {depths: [400]}}")
	assert.InDelta(t, 9, h.Census("run", "--json", "niah").Exits(0).Record().Results[0].Metrics[evidence.Cases], 0)
}

func TestLlamaServerGivesNoNumberFromABrokenRun(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	writeToy(t, h, "m", bigram(toy.Options{Context: 2048}))
	h.Write("junk.gguf", "not a model")
	configureLlama(h, toolbox.NewestLlama, "reference: m\ncheckpoints: {m: m.gguf, junk: junk.gguf}")
	results := servertest.Results(t, h, h.Census("run", "--json", "niah").Exits(1).Record())
	assert.Equal(t, evidence.CauseBadInput, results["niah m"].Problem.Cause)
	assert.Regexp(t, "depth 32768.* 2048 tokens of context.*at or below 1984", results["niah m"].Problem.Error())
	assert.Empty(t, results["niah m"].Provenance.Containers, "the header is enough to tell")
	assert.Equal(t, evidence.CauseBadCheckpoint, results["niah junk"].Problem.Cause)
	assert.Empty(t, results["niah m"].Metrics)
	assert.Empty(t, results["niah junk"].Metrics)

	writeToy(t, h, "nan", bigram(toy.Options{NaN: true}))
	configureLlama(h, toolbox.NewestLlama, "checkpoints: {nan: nan.gguf}\nstages: {niah: {depths: [512]}}")
	results = servertest.Results(t, h, h.Census("run", "--json", "niah", "probe").Exits(1).Record())
	for _, name := range []string{"niah nan", "probe nan"} {
		assert.Equal(t, evidence.CauseNotFinite, results[name].Problem.Cause, name)
		assert.Empty(t, results[name].Metrics, name)
	}
}

func TestLlamaServerThatLeavesTheGPUUnusedIsAnError(t *testing.T) {
	t.Parallel()
	h, _ := testhost.ROCm(t, machinetest.StrixHalo)
	writeToy(t, h, "m", bigram(toy.Options{}))
	configureLlama(h, toolbox.NewestLlama, "gpu: rocm\ncheckpoints: {m: m.gguf}\nstages: {niah: {depths: [512]}}")
	for name, result := range servertest.Results(t, h,
		h.Census("run", "--json", "niah", "probe", "api").Exits(3).Record()) {
		assert.Equal(t, evidence.CauseGPUUnused, result.Problem.Cause, name)
		assert.Empty(t, result.Metrics, name)
	}
}

func TestProbeGoesOnAfterLlamaServerRunsOutOfMemory(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	writeToy(t, h, "m", toy.NewRandom(toy.Shape{Layers: 8, Width: 256}, toy.Options{Context: 1 << 20})) // 8 GiB of cache in all
	configureLlama(h, toolbox.NewestLlama,
		"checkpoints: {m: m.gguf}\nstages: {probe: {lengths: [400, 1m], repeats: 1, max_tokens: 8}}")
	output := h.Run(testhost.Program(t, "prlimit"), "--data=6000000000", testhost.Census(t), "run", "--json", "probe")
	lengths := lengthsOf(t, servertest.Results(t, h, output.Record())["probe m"])
	assert.True(t, lengths[0].Accepted)
	assert.Equal(t, evidence.CauseOutOfMemory, lengths[1].Cause)
}

func TestEmbeddingsDriftFromTheReference(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	for name, seed := range map[string]uint64{"a": 1, "other": 2} {
		writeToy(t, h, name, toy.NewRandom(toy.Shape{Layers: 1, Width: 32, Seed: seed}, toy.Options{}))
	}
	same := writeToy(t, h, "same", toy.NewRandom(toy.Shape{Layers: 1, Width: 32, Seed: 1}, toy.Options{Shards: 2}))
	configureLlama(h, toolbox.NewestLlama,
		"reference: a\ncheckpoints: {a: a.gguf, other: other.gguf, same: "+same+"}\nstages: {api: {embeddings: true}}")
	results := servertest.Results(t, h, h.Census("run", "--json", "api").Exits(1).Record())
	for _, check := range results["api a"].Checks[:4] {
		assert.Equal(t, evidence.Pass, check.Outcome, check)
	}
	require.Contains(t, results["api same"].Metrics, evidence.CosineDrift)
	assert.InDelta(t, 0, results["api same"].Metrics[evidence.CosineDrift], 1e-6)
	assert.Greater(t, results["api other"].Metrics[evidence.CosineDrift], 0.3)
}

func TestARealModelFindsItsCodes(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	configureLlama(h, toolbox.NewestLlama, "checkpoints: {smol: "+smoltest.Model(t)+"}\n"+
		"stages: {niah: {depths: [200], positions: [0.5]}, probe: {lengths: [128, 200], repeats: 1}}")
	results := servertest.Results(t, h, h.Census("run", "--json", "niah", "probe").Exits(0).Record())
	assert.GreaterOrEqual(t, results["niah smol"].Metrics[evidence.Hits], 2.0)
	lengths := lengthsOf(t, results["probe smol"])
	assert.Contains(t, lengths[0].Reason, "too short")
	assert.Equal(t, evidence.Hit, lengths[1].Outcome)
}

func TestProbeOnTheHalogenStandIn(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Networked(t))
	c.Configure("knobs: {HALOGEN_CTX: 1024}\nstages: {probe: {lengths: [512, 2048]}}")
	output := c.Census("run", "--json", "--only", halogentest.Reference, "probe")
	lengths := lengthsOf(t, servertest.Results(t, c.Host, output.Record())["probe "+halogentest.Reference])
	assert.True(t, lengths[0].Accepted, lengths[0])
	assert.Equal(t, evidence.CauseBadInput, lengths[1].Cause)
}

const endlessPair = "checkpoints: {sound: sound.gguf, endless: {path: endless.gguf, accept: tokenizer.ggml.eos_token_id}}"

// writeEndlessPair writes two models, of which one has the wrong end token.
func writeEndlessPair(t *testing.T, h *testhost.Host) {
	t.Helper()
	// llama.cpp knows the usual end tokens by name, whatever the header says.
	var tokens []string
	for token := range bigram(toy.Options{}).Metadata()[gguf.KeyTokens].Items() {
		text, _ := token.Text()
		tokens = append(tokens, strings.Replace(text, "<|im_end|>", "<|over|>", 1))
	}
	for name, end := range map[string]uint32{"sound": 255, "endless": 1} {
		writeToy(t, h, name,
			bigram(toy.Options{Settings: map[string]any{gguf.KeyTokens: tokens, "tokenizer.ggml.eos_token_id": end}}))
	}
}

func TestAWrongEndTokenFailsAsRepliesThatDoNotEnd(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	writeEndlessPair(t, h)
	configureLlama(h, toolbox.NewestLlama, "reference: sound\nstages: {niah: {depths: [400]}}\n"+endlessPair)
	output := h.Census("run", "niah").Exits(1).Stdout
	assert.Contains(t, output, "endless (niah): its replies do not end")
	assert.Contains(t, output, "accepted tokenizer.ggml.eos_token_id")

	files, err := filepath.Glob(h.Path("results/*/*/*.json"))
	require.NoError(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NotContains(t, string(content), h.Getenv("HOME"), "evidence names no home folder")
	}
}
