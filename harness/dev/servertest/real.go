package servertest

import (
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/toolbox"
)

// Llama starts the real llama-server on loopback until the test ends, and returns its URL once it has loaded.
func Llama(t testing.TB, model string, args ...string) string {
	t.Helper()
	program := filepath.Join(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), "llama-server")
	address := FreeAddress(t)
	host, port, _ := strings.Cut(address, ":")
	cmd := exec.Command(program,
		append([]string{"--model", model, "--alias", Model, "--host", host, "--port", port, "--parallel", "1"},
			args...)...)
	return Start(t, cmd, address, "/health")
}

// FreeAddress is a host and port on loopback at which nothing listens.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

// Start runs a real server, with any processes that it starts, until the test ends.
// It returns the URL once health answers.
func Start(t testing.TB, server *exec.Cmd, address, health string) string {
	t.Helper()
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-server.Process.Pid, syscall.SIGKILL)
		_ = server.Wait()
	})
	url := "http://" + address
	require.Eventually(t, func() bool {
		response, err := http.Get(url + health)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}, 2*time.Minute, 20*time.Millisecond)
	return url
}

// Results reads what a run stored, by "stage checkpoint".
func Results(t testing.TB, h *testhost.Host, run evidence.Run) map[string]*evidence.Result {
	t.Helper()
	results := map[string]*evidence.Result{}
	for _, entry := range run.Results {
		result, err := store.Results(h.Path("results")).Result(entry.Key, entry.Result)
		require.NoError(t, err, "%+v", entry)
		results[string(entry.Stage)+" "+entry.Checkpoint] = result
	}
	return results
}
