package stages_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/configs"
	"census/harness/dev/pythontest"
	"census/harness/dev/servertest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
	"census/stages/internal/haystack"
)

// soundToy passes probe, since its one reply holds the code that probe plants.
func soundToy(noise float64) *toy.Bigram {
	answer := "All that I know is the code " + haystack.New("", 0, 0).Needles[0].Code + ", and no other."
	return toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Answer: answer, Noise: noise}})
}

// runPreset edits a preset as its reader would, and for a toy, which retrieves nothing. All of it must then exit 0.
func runPreset(t *testing.T, h *testhost.Host, name, url string, edits ...string) map[string]*evidence.Result {
	t.Helper()
	preset, err := configs.Preset(name)
	require.NoError(t, err)
	text := regexp.MustCompile(`url: .*`).ReplaceAllString(string(preset), "url: "+url)
	edits = append(edits, ", required: [2048]", "", "2048", "400", "  hit_rate: {min: 0.75}\n", "", "4096]", "2048]")
	h.Write("census.yaml", strings.NewReplacer(edits...).Replace(text))
	record := h.Census("run", "all", "--json").Exits(0).Record()
	results := servertest.Results(t, h, record)
	for _, result := range results {
		switch result.Stage {
		case evidence.StageNiah:
			assert.InDelta(t, 9, result.Metrics[evidence.Cases], 0)
		case "probe":
			assert.True(t, lengthsOf(t, result)[0].Accepted)
		case "speed":
			assert.Positive(t, result.Metrics[evidence.PrefillTPS])
		case "api":
			assert.Equal(t, evidence.Pass, result.Checks[12].Outcome, "the control")
		}
	}
	return results
}

func failedChecks(result *evidence.Result) (numbers []int) {
	for i, check := range result.Checks {
		if check.Outcome == evidence.Fail {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

var withBadInput = []string{"api: {", "api: {bad_input: true, "}

func TestLlamaServerPassesFromItsPreset(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	url := servertest.Llama(t, writeToy(t, h, "m", soundToy(0).Model), "--ctx-size", "1024", "--threads", "1")
	results := runPreset(t, h, "llama-server", url, append(withBadInput, "my-model", servertest.Model)...)
	require.Len(t, results, 4)
	assert.Contains(t, failedChecks(results["api served"]), 23, "what the server lacks is still shown")
}

func TestOllamaPassesFromItsPresetAndItsStoreIsScored(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	ollama, address := filepath.Join(testhost.Tool(t, testhost.Ollama), "ollama"), servertest.FreeAddress(t)
	h.Env = append(h.Env, "OLLAMA_HOST="+address, "OLLAMA_NO_CLOUD=1", "OLLAMA_CONTEXT_LENGTH=1024", "OLLAMA_MODELS=")
	url := servertest.Start(t, h.Command(ollama, "serve"), address, "/api/version")
	const modelfile = `FROM %s
PARAMETER num_thread 1
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>{{ end }}<|ask|>"""`
	for tag, noise := range map[string]float64{"fp16": 0, "q4_K_M": 0.1} {
		h.Write("Modelfile", fmt.Sprintf(modelfile, writeToy(t, h, tag, soundToy(noise).Model)))
		h.Run(ollama, "create", "my-model:"+tag).Exits(0)
	}

	results := runPreset(t, h, "ollama", url, withBadInput...)
	require.Len(t, results, 8)
	lengths := lengthsOf(t, results["probe q4"])
	assert.Equal(t, 1024, lengths[0].ServedContext)
	assert.False(t, lengths[1].Accepted, "Ollama would have cut that prompt")
	assert.Contains(t, failedChecks(results["api q4"]), 26, "what the server lacks is still shown")

	llama := testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))
	check := []string{"check", "--programs", llama, "--stages", "ref,cand", "ollama://my-model:fp16"}
	for _, candidates := range []string{"ollama://my-model:q4_K_M", filepath.Join(h.Getenv("HOME"), ".ollama")} {
		table := h.Census(append(check, candidates)...).Exits(0).Stdout
		assert.Regexp(t, `(?m)^my-model:q4_K_M .* 0\.00\d+ .* pass`, table)
	}
}

func TestMLXServerPassesFromItsPresetWithTwoLocalModels(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	require.NoError(t, soundToy(0).WriteFolder(h.Path("a")))
	require.NoError(t, soundToy(0.1).WriteFolder(h.Path("b")))
	require.NoError(t, os.MkdirAll(h.Path("hf", "hub"), 0o755))
	bin, address := testhost.Tool(t, testhost.Python), servertest.FreeAddress(t)
	knobs, err := pythontest.Knobs("mlx", bin, h.Dir)
	require.NoError(t, err)
	host, port, _ := strings.Cut(address, ":")
	server := h.Command(filepath.Join(bin, "mlx_lm.server"), "--host", host, "--port", port, "--model", h.Path("a"))
	server.Env = append(server.Env, "LD_LIBRARY_PATH="+knobs["LD_LIBRARY_PATH"], "OMP_NUM_THREADS=1",
		"HF_HOME="+h.Path("hf"), "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1")
	url := servertest.Start(t, server, address, "/health")

	results := runPreset(t, h, "mlx", url,
		"mlx-community/my-model-bf16", h.Path("a"), "/Users/me/models/my-model-4bit", h.Path("b"))
	require.Len(t, results, 8)
	assert.Equal(t, "~/work/b", results["niah 4bit"].Provenance.Effective["answered_as"])
}

// vLLM runs on the host here, with stand-in kernels; see package pythontest.
func TestVLLMPassesFromItsPreset(t *testing.T) {
	t.Parallel()
	h, bin := testhost.New(t), testhost.Tool(t, testhost.Python)
	require.NoError(t, soundToy(0).WriteFolder(h.Path("toy")))
	knobs, err := pythontest.Knobs("vllm", bin, h.Dir)
	require.NoError(t, err)
	knobs["OMP_NUM_THREADS"] = "1"
	asYAML, err := json.Marshal(knobs)
	require.NoError(t, err)
	results := runPreset(t, h, "vllm-cuda", "",
		"image: docker.io/vllm/vllm-openai:latest", "runtime: host\nprograms: "+bin, "gpu: cuda", "gpu: none",
		"knobs:\n  gpu-memory-utilization: 0.85", "knobs: "+string(asYAML),
		"~/eval/wikitext-2-raw-test.txt", h.Write("corpus.txt", corpus.Text[:3000]),
		"  awq: {path: ~/models/my-model-AWQ}\n", "", "~/models/my-model", "toy",
		"needle_nll: {max: 10}", "", // a toy retrieves nothing
		"method: scored, depths: [4096, 16384]", "depths: [400]", "[0, 4096]", "[0]", "[4096, 32768], required: [4096]",
		"[400]")
	for _, job := range []string{"ref bf16", "niah bf16", "probe bf16", "speed bf16", "api bf16"} {
		assert.Contains(t, results, job)
	}
}
