package podman_test

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/machine"
	"census/harness/runtime/podman"
)

// serviceOf finds the private service among a process's children, with the folder of its socket.
func serviceOf(t *testing.T, parent int) (pid int, dir string) {
	t.Helper()
	for _, children := range machine.This.Glob("proc/" + strconv.Itoa(parent) + "/task/*/children") {
		for child := range strings.FieldsSeq(machine.This.Read(children)) {
			if _, socket, found := strings.Cut(machine.This.Read("proc", child, "cmdline"), "\x00unix://"); found {
				pid, _ = strconv.Atoi(child)
				return pid, filepath.Dir(socket)
			}
		}
	}
	require.Fail(t, "no service")
	return 0, ""
}

// launchReady returns a census of its own once its container runs.
func launchReady(t *testing.T, h *testhost.Host) *exec.Cmd {
	t.Helper()
	cmd := launch(t, h, script(h, untilTerm))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.True(t, bufio.NewScanner(stdout).Scan())
	return cmd
}

func running(pid int) bool { return machine.This.Read("proc", strconv.Itoa(pid), "cmdline") != "" }

func TestServiceHasItsOwnGroupAndEndsOnClose(t *testing.T) {
	client := connect(t, testhost.Podman(t))
	pid, dir := serviceOf(t, os.Getpid())
	group, err := syscall.Getpgid(pid)
	require.NoError(t, err)
	assert.Equal(t, pid, group)
	client.Close()
	assert.False(t, running(pid))
	assert.NoDirExists(t, dir)
}

func TestServiceDoesNotOutliveAKilledCensus(t *testing.T) {
	for name, newHost := range map[string]func(testing.TB) *testhost.Host{
		"caller": testhost.Podman, "rootless": testhost.Rootless,
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			cmd := launchReady(t, h)
			pid, dir := serviceOf(t, cmd.Process.Pid)

			require.NoError(t, cmd.Process.Kill())
			require.Error(t, cmd.Wait())
			assert.Eventually(t, func() bool { return !running(pid) }, time.Minute, 20*time.Millisecond)
			assert.NoDirExists(t, dir)
		})
	}
}

// The OOM killer or `systemctl kill` can take the subshell that would have cleaned up.
func TestSocketOfAKilledProcessGroupIsRemoved(t *testing.T) {
	h := testhost.Podman(t)
	living := connect(t, h)
	livingPID, livingDir := serviceOf(t, os.Getpid())

	cmd := launchReady(t, h)
	pid, dir := serviceOf(t, cmd.Process.Pid)
	require.NoError(t, cmd.Process.Signal(syscall.SIGSTOP)) // or it would replace its service
	require.NoError(t, syscall.Kill(-pid, syscall.SIGKILL))
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())

	connect(t, h).Close()
	assert.NoDirExists(t, dir, "the next census removes it")
	assert.FileExists(t, filepath.Join(livingDir, "api.sock"), "and not that of a living one")

	require.NoError(t, syscall.Kill(-livingPID, syscall.SIGKILL))
	living.Close()
	assert.NoDirExists(t, livingDir, "which removes its own")
}

func TestDeadServiceFailsItsContainerButNotTheNext(t *testing.T) {
	h := testhost.Podman(t)
	client := connect(t, h)
	container, _ := startReady(t, client, script(h, untilTerm))
	assert.Greater(t, container.PeakMemory(), int64(100<<10))
	pid, _ := serviceOf(t, os.Getpid())
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))

	_, err := container.Wait(t.Context())
	assert.Contains(t, problemOf(t, err).Message, "the podman service died")
	require.NoError(t, container.Remove())
	assert.Empty(t, h.Containers())
	assert.Equal(t, "again\n", run(t, client, script(h, "echo again")).stdout)
}

func TestServiceDoesNotSpeakToSystemdForCensus(t *testing.T) {
	h := testhost.Podman(t)
	systemd, err := net.ListenPacket("unixgram", h.Path("notify"))
	require.NoError(t, err)
	defer func() { _ = systemd.Close() }()
	h.Env = append(h.Env, "NOTIFY_SOCKET="+h.Path("notify"))
	run(t, connect(t, h), script(h, "true"))

	require.NoError(t, systemd.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	_, _, err = systemd.ReadFrom(make([]byte, 100))
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

// useService starts a service as a user would, and points CONTAINER_HOST at it.
func useService(t *testing.T, h *testhost.Host) {
	t.Helper()
	socket := h.Path("podman.sock")
	cmd := h.Command("podman", "system", "service", "--time=0", "unix://"+socket)
	wait := h.Start(cmd)
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		wait()
	})
	require.Eventually(t, func() bool {
		_, err := os.Stat(socket)
		return err == nil
	}, time.Minute, 20*time.Millisecond)
	h.Setenv()
	t.Setenv("CONTAINER_HOST", "unix://"+socket)
}

func TestContainerHostNeedsNoPodmanOnPath(t *testing.T) {
	h := testhost.Podman(t)
	spec := script(h, "echo hello")
	useService(t, h)
	t.Setenv("PATH", h.Dir)
	client := new(podman.Client)
	assert.Equal(t, "hello\n", run(t, client, spec).stdout)
}

func TestConnectSaysWhatIsWrong(t *testing.T) {
	h := testhost.New(t)
	broken := h.Write("broken/podman", "#!/bin/sh\necho 'Error: newuidmap is missing' >&2; exit 125\n")
	require.NoError(t, os.Chmod(broken, 0o755))
	for want, variable := range map[string][2]string{
		"podman is not installed":        {"PATH", h.Dir},
		"newuidmap is missing; rootless": {"PATH", filepath.Dir(broken) + ":" + os.Getenv("PATH")},
		"not a unix:// socket":           {"CONTAINER_HOST", "ssh://elsewhere.invalid/run/podman.sock"},
		"unset CONTAINER_HOST":           {"CONTAINER_HOST", "unix://" + h.Path("absent.sock")},
	} {
		t.Run(want, func(t *testing.T) {
			t.Setenv(variable[0], variable[1])
			err := new(podman.Client).Connect(t.Context())
			assert.ErrorContains(t, problemOf(t, err), want)
		})
	}
}
