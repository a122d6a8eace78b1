package podman_test

import (
	"bufio"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/runtime"
)

func server(t *testing.T, h *testhost.Host) runtime.Spec {
	t.Helper()
	program := testhost.Build(t, "census/harness/runtime/podman/testdata/serve")
	return runtime.Spec{
		Image: h.BaseImage(), Args: []string{"/serve"}, Port: 8000,
		Mounts: []runtime.Mount{{Source: program, Target: "/serve"}},
	}
}

func TestPortIsPublishedOnLoopbackOnly(t *testing.T) {
	h := testhost.Networked(t)
	h.Run("sh", "-ec",
		"ip link add outside type bridge; ip address add 192.0.2.1/24 dev outside; ip link set outside up").Exits(0)
	cmd := launch(t, h, server(t, h))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	var record strings.Builder
	cmd.Stderr = &record
	require.NoError(t, cmd.Start())
	if !bufio.NewScanner(stdout).Scan() {
		require.NoError(t, cmd.Wait(), record.String())
	}

	address := h.Podman("port", h.Containers()[0], "8000")
	port, onLoopback := strings.CutPrefix(address, "127.0.0.1:")
	require.True(t, onLoopback, address)
	read := func(ip string) testhost.Output {
		return h.Run("timeout", "20", "bash", "-c", "cat < /dev/tcp/"+ip+"/"+port)
	}
	assert.Contains(t, read("192.0.2.1").Exits(1).Stderr, "refused", "the same host's other address")
	assert.Equal(t, "hello", read("127.0.0.1").Exits(0).Stdout)
	require.NoError(t, cmd.Wait(), record.String())
	assert.Contains(t, record.String(), `"published":"`+address+`"`)
}

func TestRootlessWithoutANetworkSaysSo(t *testing.T) {
	h := testhost.Rootless(t)
	broken := h.Write("no-network.conf",
		"[engine]\nnetwork_cmd_path = \"/absent/slirp4netns\"\n[network]\n"+
			"default_rootless_network_cmd = \"slirp4netns\"\n")
	h.Env = append(h.Env, "CONTAINERS_CONF_OVERRIDE="+broken)
	h.MergeSettings()
	assert.Contains(t, h.Start(launch(t, h, server(t, h)))().Exits(1).Stderr, "rootless podman cannot publish a port")
	assert.Empty(t, h.Containers())
}
