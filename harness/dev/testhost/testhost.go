// Package testhost gives tests the real parts: the census binary, a podman of their own,
// images and a systemd manager. A part that cannot be had skips the test, or fails it under CI=true.
package testhost

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
)

// commandLimit ends a command that hangs.
const commandLimit = 10 * time.Minute

// Host is one test's own folders and environment. No other test sees its containers, cache or locks.
type Host struct {
	// Dir is the working folder of commands. Its path is short.
	Dir string
	// Env holds NAME=value settings laid over the test's environment. Tests may append to it.
	Env []string

	t       testing.TB
	root    string
	account *account // nil for the user who runs the tests
	wrapper []string // what runs a command as the account
	// ownNetwork is set where containers may publish ports.
	ownNetwork bool
	podman     toolbox.Podman
	library    toolbox.Podman // holds the images that tests share
}

// New is a host without podman.
func New(t testing.TB) *Host {
	t.Helper()
	root, err := os.MkdirTemp("/tmp", "census-test-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	require.NoError(t, os.Chmod(root, 0o755))
	h := &Host{t: t, root: root, Dir: filepath.Join(root, "work")}
	require.NoError(t, os.Mkdir(h.Dir, 0o755))
	for variable, folder := range map[string]string{
		"XDG_CACHE_HOME": "cache", "XDG_STATE_HOME": "state", "XDG_CONFIG_HOME": ".config", "XDG_RUNTIME_DIR": "xdg",
		"CENSUS_LOCK_DIR": "locks",
	} {
		require.NoError(t, os.Mkdir(filepath.Join(root, folder), 0o700))
		h.Env = append(h.Env, variable+"="+filepath.Join(root, folder))
	}
	h.Env = append(h.Env, "HOME="+root, "CENSUS_TOOLS="+box(t).Dir)
	return h
}

// Need ends the test if err says that a part is missing.
func Need(t testing.TB, part string, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("needs %s: %v", part, err)
	} else if err != nil {
		t.Skipf("needs %s: %v", part, err)
	}
}

// Slow skips a test under -short. Every test that needs another program, an image or a download does so by itself.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("left out by -short")
	}
}

// Program returns the path of a program that the test needs.
func Program(t testing.TB, name string) string {
	t.Helper()
	Slow(t)
	path, err := exec.LookPath(name)
	Need(t, name, err)
	return path
}

// Data is the path of a file under CENSUS_TEST_DATA, the folder of other people's samples and corpora.
func Data(t testing.TB, path ...string) string {
	t.Helper()
	dir := os.Getenv("CENSUS_TEST_DATA")
	if dir == "" {
		t.Skip("CENSUS_TEST_DATA is not set")
	}
	return filepath.Join(dir, filepath.Join(path...))
}

// Getenv is a variable as commands see it.
func (h *Host) Getenv(name string) string {
	for _, variable := range slices.Backward(h.Env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return os.Getenv(name)
}

// Setenv gives the test process itself the host's environment, for podman.Connect. It rules out t.Parallel.
func (h *Host) Setenv() {
	for _, variable := range h.Env {
		name, value, _ := strings.Cut(variable, "=")
		h.t.Setenv(name, value)
	}
}

// Path is a path under Dir.
func (h *Host) Path(name ...string) string { return filepath.Join(h.Dir, filepath.Join(name...)) }

// Write makes a file under Dir, with its folders, and returns its path.
func (h *Host) Write(name, content string) string {
	h.t.Helper()
	path := h.Path(name)
	require.NoError(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(h.t, os.WriteFile(path, []byte(content), 0o644))
	h.own(h.Dir)
	return path
}

// Command is a program to run in Dir as the host's user, found on the host's PATH. Its process is the program's own.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	h.t.Cleanup(cancel)
	words := slices.Concat(h.wrapper, []string{"env", program}, args)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = h.Dir, append(os.Environ(), h.Env...), 5*time.Second
	return cmd
}

// Output is how a command ended.
type Output struct {
	Stdout, Stderr string
	// Code is 128 plus the signal's number for a command that a signal ended.
	Code int

	t testing.TB
}

// Start starts a command and returns the function that waits for it.
func (h *Host) Start(cmd *exec.Cmd) (wait func() Output) {
	h.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(h.t, cmd.Start())
	return func() Output {
		h.t.Helper()
		if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
			require.NoError(h.t, err)
		}
		code := cmd.ProcessState.ExitCode()
		if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			code = 128 + int(status.Signal())
		}
		return Output{stdout.String(), stderr.String(), code, h.t}
	}
}

// Run runs a program to its end, whatever its exit code.
func (h *Host) Run(program string, args ...string) Output {
	h.t.Helper()
	return h.Start(h.Command(program, args...))()
}

// Census runs the real binary.
func (h *Host) Census(args ...string) Output {
	h.t.Helper()
	return h.Run(Census(h.t), args...)
}

// Exits fails the test, showing all output, unless the command ended with this code.
func (o Output) Exits(code int) Output {
	o.t.Helper()
	require.Equal(o.t, code, o.Code, "stdout:\n%s\nstderr:\n%s", o.Stdout, o.Stderr)
	return o
}

// Record decodes what `census run --json` printed.
func (o Output) Record() evidence.Run {
	o.t.Helper()
	var run evidence.Run
	require.NoError(o.t, json.Unmarshal([]byte(o.Stdout), &run), "stdout:\n%s\nstderr:\n%s", o.Stdout, o.Stderr)
	return run
}
