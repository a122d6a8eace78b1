package stages_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/servertest"
	"census/harness/dev/testhost"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
	"census/stages/niah"
)

const (
	apiKey       = "sk-0f8e2b7c-not-for-evidence"
	serverStages = "stages: {niah: {depths: [600]}, probe: {lengths: [512]}, api: {}}\n"
)

func assertNoKey(t *testing.T, h *testhost.Host, output testhost.Output) {
	t.Helper()
	assert.NotContains(t, output.Stdout+output.Stderr, apiKey)
	require.NoError(t, filepath.WalkDir(h.Path("results"), func(path string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), apiKey) {
			t.Errorf("%s holds the key", path)
		}
		return err
	}))
}

func TestOpenAIImageServesAFolderOnLoopbackOnly(t *testing.T) {
	t.Parallel()
	h := testhost.Networked(t)
	h.Env = append(h.Env, "KEY="+apiKey)
	// As in the Hub's cache, the folder's file is a link that leads out of it.
	h.Write("my model, é/config.json", "{}")
	require.NoError(t, os.Symlink(writeToy(t, h, "blob", bigram(toy.Options{})), h.Path("my model, é", "weights.gguf")))
	h.Write("census.yaml", `
engine: openai
image: `+h.LlamaImage(toolbox.NewestLlama)+`
server:
  command:
    - sh
    - -c
    - echo "started with $0"; exec llama-server -m {path}/weights.gguf --host 0.0.0.0 --port {port} -c {context} -np 1 -t 1 --api-key "$0"
    - ${KEY}
  port: 8000
  context: 2048
  health: /health
  api_key: ${KEY}
checkpoints: {m: "my model, é"}
`+serverStages)

	output := h.Census("run", "--json")
	results := servertest.Results(t, h, output.Exits(1).Record())
	require.Len(t, results, 3, "all is niah, probe and api")
	assert.Equal(t, 1, loads(t, h, results))
	assert.InDelta(t, 9, results["niah m"].Metrics[evidence.Cases], 0)
	assert.Len(t, results["niah m"].Subject.Files, 2)
	assert.Equal(t, evidence.Pass, results["api m"].Checks[28].Outcome, "a server that census starts gets bad input")
	for name, result := range results {
		assert.Equal(t, "weights.gguf", result.Provenance.Effective[chat.AnsweredAs], name)
	}
	assert.Contains(t, logOf(t, h, results["niah m"]), "started with [redacted]")
	require.Len(t, results["api m"].Provenance.Containers, 1)
	assert.Regexp(t, `^127\.0\.0\.1:\d+$`, results["api m"].Provenance.Containers[0].Settings["published"])
	assertNoKey(t, h, output)

	for _, entry := range h.Census("run", "--json").Exits(1).Record().Results {
		assert.True(t, entry.Reused, entry.Reason)
	}
}

func TestOpenAIRunningServerNeedsNoPodmanAndIsNeverReused(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	url := servertest.Llama(t, writeToy(t, h, "m", bigram(toy.Options{})), "--ctx-size", "2048", "--threads", "1",
		"--api-key", apiKey)
	h.Env = append(h.Env, "PATH=/no/podman/here", "KEY="+apiKey+"\n")
	h.Write("census.yaml", "engine: openai\nurl: "+url+"/v1/\nserver: {api_key: '${KEY}'}\ncheckpoints: {m: {model: "+
		servertest.Model+"}}\n"+serverStages)

	for range 2 {
		output := h.Census("run", "--json").Exits(1)
		require.Len(t, output.Record().Results, 3)
		for _, entry := range output.Record().Results {
			assert.False(t, entry.Reused)
			assert.NotEqual(t, evidence.Error, entry.Status, entry.Problem)
		}
		result := servertest.Results(t, h, output.Record())["probe m"]
		assert.Empty(t, result.Subject.Files)
		assert.Empty(t, result.Host.State)
		answered := evidence.Fields{chat.AnsweredAs: servertest.Model}
		assert.Equal(t, evidence.Provenance{Census: result.Provenance.Census, Effective: answered}, result.Provenance)
		assert.NotContains(t, result.Protocol, evidence.FieldBackend)
		assert.NotContains(t, result.PhaseSeconds, "load")
		assertNoKey(t, h, output)
	}
	assert.Contains(t, h.Census("run", "cand").Exits(2).Stderr, "probabilit")

	h.Env = append(h.Env, "KEY=wrong-key")
	assert.Regexp(t, "401.*api_key", h.Census("run", "niah").Exits(3).Stderr)
}

func TestRetrievalScoresOnlyAnswersThatTheModelEnded(t *testing.T) {
	const settings = "stages: {niah: {depths: [512]}}"
	for _, reason := range []string{"abort", "error", "content_filter"} {
		server := &servertest.Server{Fault: "ignores the prompt", Reasons: map[string]string{"stop": reason}}
		got := server.Start(t).Measure(t, niah.Stage, settings)
		assert.Equal(t, evidence.Error, got.Status, reason)
		assert.ErrorContains(t, got.Err, reason)
		assert.Empty(t, got.Metrics, reason)
	}

	// A model that thinks is granted more tokens only if census sees that it ran out of them.
	server := &servertest.Server{Thinks: 600, Reasons: map[string]string{"stop": "eos_token", "length": "max_tokens"}}
	got := server.Start(t).Measure(t, niah.Stage, settings)
	require.NoError(t, got.Err)
	assert.InDelta(t, 9, got.Metrics[evidence.Hits], 0)
}

func TestLlamaServerAtAURLMustHaveTheModelThatIsAskedFor(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	model := writeToy(t, h, "m", bigram(toy.Options{}))
	url := servertest.Llama(t, model, "--ctx-size", "2048", "--threads", "1", "--alias", servertest.Model+",twin")
	configure := func(name string) {
		h.Write("census.yaml", "engine: openai\nurl: "+url+"\ncheckpoints: {m: {model: "+name+"}}\n"+serverStages)
	}

	configure("another")
	results := servertest.Results(t, h, h.Census("run", "--json").Exits(3).Record())
	require.Len(t, results, 3)
	for name, result := range results {
		assert.Equal(t, evidence.Error, result.Status, name)
		assert.Empty(t, result.Metrics, name)
		assert.Equal(t, servertest.Model, result.Provenance.Effective[chat.AnsweredAs], name)
	}

	configure("twin")
	result := servertest.Results(t, h, h.Census("run", "--json", "niah").Exits(0).Record())["niah m"]
	assert.Equal(t, servertest.Model, result.Provenance.Effective[chat.AnsweredAs])
}

func TestRetrievalFromAnotherModelGivesNoNumber(t *testing.T) {
	got := (&servertest.Server{AnswersAs: "other"}).Start(t).Measure(t, niah.Stage, "stages: {niah: {depths: [512]}}")
	assert.Equal(t, evidence.Error, got.Status)
	assert.ErrorContains(t, got.Err, `answered as "other"`)
	assert.Empty(t, got.Metrics)
}
