package demo

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

func TestDemoMeasuresTheToyWhenTheHubIsDown(t *testing.T) {
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer hub.Close()
	h := testhost.Podman(t)
	h.LlamaImage(toolbox.NewestLlama)
	h.Env = append(h.Env, "HF_ENDPOINT="+hub.URL, "HF_HUB_CACHE="+h.Path("hub"))
	const dir = "a b, é: $HOME"
	config := filepath.Join(dir, "census.yaml")

	first := h.Census("demo", "--dir", dir).Exits(0)
	assert.Contains(t, first.Stderr, "Hugging Face cannot be reached, so the demo uses a toy model")
	assert.Contains(t, first.Stdout, "toy-q4_k_m")
	assert.Empty(t, h.Containers())

	metrics := map[string]evidence.Metrics{}
	for _, entry := range h.Census("run", "--json", "-c", config).Exits(0).Record().Results {
		assert.True(t, entry.Reused, "the demo ran %s %s", entry.Stage, entry.Checkpoint)
		metrics[string(entry.Stage)+" "+entry.Checkpoint] = entry.Metrics
	}
	assert.Len(t, metrics, 3+1+2+3+3)
	bigram := toy.NewBigram(corpus.Text, toy.BigramOptions{})
	pairs := bigram.Pairs(corpus.Text, seq, seq/2)
	assert.InEpsilon(t, bigram.Perplexity(pairs), metrics["ref toy-f32"][evidence.PPL], 1e-5)
	assert.EqualValues(t, len(pairs), metrics["ref toy-f32"][evidence.Positions])
	assert.Greater(t, metrics["cand toy-q4_k_m"][evidence.KLMean], 10*metrics["cand toy-q8_0"][evidence.KLMean])
	assert.Positive(t, metrics["niah toy-q4_k_m"][evidence.NeedleKL])

	hinted := 0
	for line := range strings.Lines(first.Stderr) {
		if arguments, ok := strings.CutPrefix(line, "  census "); ok && strings.Contains(line, " -c ") {
			h.Run("sh", "-c", testhost.Census(t)+" "+arguments).Exits(0)
			hinted++
		}
	}
	assert.Equal(t, 2, hinted)

	written, err := os.ReadFile(h.Path(config))
	require.NoError(t, err)
	h.Write(config, strings.Replace(string(written), "kl_mean: {max: 0.1}", "kl_mean: {max: 0.000001}", 1))
	assert.Contains(t, h.Census("demo", "--dir", dir).Exits(1).Stderr, "has been edited")
}

func TestDemoLeavesARealConfigAlone(t *testing.T) {
	h := testhost.New(t)
	path := h.Write("census.yaml", "engine: halogen\n")
	assert.Contains(t, h.Census("demo", "--dir", ".").Exits(2).Stderr, "was not written by the demo")
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "engine: halogen\n", string(content))
}

func TestWithoutMicromambaTheImageIsTheOfficialOne(t *testing.T) {
	h := testhost.Podman(t)
	h.Setenv()
	t.Setenv("CENSUS_TOOLS", t.TempDir())
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, "micromamba"))
		return err == nil
	})
	t.Setenv("PATH", strings.Join(path, string(os.PathListSeparator)))
	var cfg config.Config
	require.NoError(t, findLlama(t.Context(), &cfg, io.Discard))
	assert.Equal(t, officialImage, cfg.Image)
}

func TestDemoRunsOnTheHostWherePodmanCannot(t *testing.T) {
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer hub.Close()
	h := testhost.Podman(t)
	testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))
	h.Env = append(h.Env, "HF_ENDPOINT="+hub.URL, "HF_HUB_CACHE="+h.Path("hub"))
	h.UseRuntime("/bin/false")
	defer h.UseRuntime("runc")
	output := h.Census("demo").Exits(0)
	assert.Contains(t, output.Stderr, "podman cannot run here")
	assert.Regexp(t, `(?s)toy-q4_k_m.*verdict: pass`, output.Stdout)
}
