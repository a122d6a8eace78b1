package stages_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/servertest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

const llamaServer = `llama-server, -m, "{path}", -c, "{context}", -np, "1", -t, "1"`

// configureOnHost has census start a command itself, with the real llama.cpp as its programs.
func configureOnHost(t *testing.T, h *testhost.Host, command string, port int) {
	t.Helper()
	writeToy(t, h, "m", bigram(toy.Options{}))
	h.Write("census.yaml", fmt.Sprintf("engine: openai\nruntime: host\nprograms: %s\ncheckpoints: {m: m.gguf}\n"+
		"server: {command: [%s], port: %d, context: 2048, health: /health}\n"+serverStages,
		testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), command, port))
}

func serversOf(h *testhost.Host) string {
	return h.Run("sh", "-c", `grep -ls "$0" /proc/[0-9]*/maps`, h.Path("m.gguf")).Stdout
}

func TestOpenAIOnHostServesOnAPortOfItsOwn(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	other := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		t.Errorf("the server that was on server.port already got %s", request.URL)
	}))
	defer other.Close()
	configureOnHost(t, h, llamaServer+`, --host, "{host}", --port, "{port}"`, other.Listener.Addr().(*net.TCPAddr).Port)

	results := servertest.Results(t, h, h.Census("run", "--json").Exits(1).Record())
	require.Len(t, results, 3)
	assert.Equal(t, 1, loads(t, h, results))
	assert.InDelta(t, 9, results["niah m"].Metrics[evidence.Cases], 0)
	assert.Contains(t, results["niah m"].Protocol[evidence.FieldPrograms], " libllama.so=")
	assert.True(t, lengthsOf(t, results["probe m"])[0].Accepted)
	assert.Equal(t, evidence.Pass, results["api m"].Checks[28].Outcome, "a server that census starts gets bad input")
	assert.Empty(t, serversOf(h))

	for _, entry := range h.Census("run", "--json").Exits(1).Record().Results {
		assert.True(t, entry.Reused, entry.Reason)
	}
}

func TestOpenAIOnHostStopsAServerThatListensEverywhere(t *testing.T) {
	t.Parallel()
	h := testhost.Networked(t)
	configureOnHost(t, h, llamaServer+`, --alias, "{host}", --host, 0.0.0.0, --port, "{port}"`, 0)
	results := servertest.Results(t, h, h.Census("run", "--json").Exits(3).Record())
	require.Len(t, results, 3)
	for name, result := range results {
		assert.Equal(t, evidence.Error, result.Status, name)
		assert.ErrorContains(t, result.Problem, "listens on 0.0.0.0", name)
	}
	assert.Empty(t, serversOf(h))
}

func TestOpenAIOnHostNeedsBothPlaceholders(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	configureOnHost(t, h, llamaServer+`, --port, "{port}"`, 8000)
	assert.Regexp(t, `census.yaml:5: .*--host "\{host\}" --port "\{port\}"`, h.Census("run").Exits(2).Stderr)
}

func TestProgramRebuiltDuringAJobGivesNoNumber(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	// The server loads only once the test has changed its program.
	script := "#!/bin/sh\ntouch \"$HOME/started\"\nuntil [ -e " + h.Path("rebuilt") +
		" ]; do sleep 0.05; done\nexec \"$@\"\n"
	program := h.Write("serve", script)
	require.NoError(t, os.Chmod(program, 0o755))
	configureOnHost(t, h, program+", "+llamaServer+`, --host, "{host}", --port, "{port}"`, 0)

	wait := h.Start(h.Command(testhost.Census(t), "run", "--json", "niah"))
	assert.Eventually(t, func() bool {
		started, _ := filepath.Glob(h.Getenv("XDG_CACHE_HOME") + "/census/scratch/*/*/root/home/started")
		return len(started) > 0
	}, time.Minute, 20*time.Millisecond)
	require.NoError(t, os.Remove(program))
	h.Write("serve", strings.Replace(script, "0.05", "0.04", 1))
	require.NoError(t, os.Chmod(program, 0o755))
	h.Write("rebuilt", "")
	entry := wait().Exits(3).Record().Results[0]
	assert.Equal(t, evidence.CauseFileChanged, entry.Problem.Cause)
	assert.Empty(t, entry.Metrics)

	h.Census("run", "niah").Exits(0)
	h.Write("serve", script+"# another build\n")
	assert.Contains(t, h.Census("run", "--json", "niah").Exits(0).Record().Results[0].Reason, "(serve)")
}

// A script stands in for ik_llama.cpp: it refuses a socket in that fork's words, and otherwise is
// the real llama-server.
func TestAServerWithoutUnixSocketsGetsAPort(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	writeToy(t, h, "m", bigram(toy.Options{}))
	script := `#!/bin/sh
case "$*" in *.sock*) printf "\\ncouldn't bind to server socket: hostname=x port=8080\\n\\n" >&2; exit 1;; esac
exec ` + testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)) + `/llama-server "$@"`
	require.NoError(t, os.Chmod(h.Write("fork/llama-server", script), 0o755))
	h.Write("census.yaml", "engine: llama.cpp\nruntime: host\nprograms: fork\nknobs: {threads: 1}\n"+
		"checkpoints: {m: m.gguf}\n"+serverStages)
	results := servertest.Results(t, h, h.Census("run", "--json", "niah", "probe", "api").Record())
	assert.InDelta(t, 9, results["niah m"].Metrics[evidence.Cases], 0)
	assert.True(t, lengthsOf(t, results["probe m"])[0].Accepted)
	assert.Equal(t, evidence.Pass, results["api m"].Checks[28].Outcome)
	assert.Empty(t, serversOf(h))
}
