package testhost

import (
	"bufio"
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Networked is a root podman that can publish ports. Its commands have a network of their own,
// so its bridge and firewall rules meet neither the machine's nor another test's.
func Networked(t testing.TB) *Host {
	t.Helper()
	NeedRoot(t)
	Program(t, "ip")
	Program(t, "nft")
	h := New(t)
	h.Env = append(h.Env, "NETAVARK_FW=nftables")
	h.enter("--net", "ip link set lo up")
	h.ownNetwork = true
	h.addPodman()
	return h
}

// enter makes a namespace, sets it up with a script, and runs the host's commands in it from now on.
func (h *Host) enter(kind, script string, args ...string) {
	t := h.t
	t.Helper()
	// The namespace lasts until cat's input closes, so it cannot outlive the test.
	holder := exec.Command("unshare",
		append([]string{kind, "sh", "-ec", script + "\necho ready; exec cat", "sh"}, args...)...)
	var stderr strings.Builder
	holder.Stderr = &stderr
	input, err := holder.StdinPipe()
	require.NoError(t, err)
	ready, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	if !bufio.NewScanner(ready).Scan() {
		err := holder.Wait()
		Need(t, "a namespace: "+stderr.String(), err)
	}
	t.Cleanup(func() { require.NoError(t, errors.Join(input.Close(), holder.Wait())) })
	h.wrapper = slices.Concat([]string{
		"nsenter", "--target=" + strconv.Itoa(holder.Process.Pid), kind, "--wdns=" + h.Dir,
	}, h.wrapper)
}
