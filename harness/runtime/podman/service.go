package podman

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"census/harness/evidence"
)

// The subshell ends the service when descriptor 3 closes, which the kernel sees to
// however census dies. A parent-death signal would not do: rootless podman loses it
// when it enters its user namespace.
const serviceScript = `(read -r _ <&3; rm -rf "$2"; kill -TERM 0) >/dev/null 2>&1 &
exec "$1" system service --time 0 "unix://$2/api.sock" 3<&-`

// service is a private `podman system service`. Its containers inherit census's groups and limits.
type service struct {
	socketFolder
	lifeline *os.File
	exited   chan struct{}
	stderr   bytes.Buffer // to be read only once exited is closed
}

func startService(ctx context.Context) (*service, error) {
	program, err := exec.LookPath("podman")
	if err != nil {
		return nil, evidence.Problemf(evidence.CauseOther, "podman is not installed, or not on PATH").
			Then("install it with `sudo apt install podman` or `sudo dnf install podman`, " +
				"or use a llama.cpp of your own with `runtime: host`")
	}
	removeAbandonedSockets()
	folder, err := newSocketFolder()
	if err != nil {
		return nil, explain("make a folder for podman's socket", err)
	}
	watched, lifeline, err := os.Pipe()
	if err != nil {
		folder.remove()
		return nil, err
	}
	s := &service{socketFolder: folder, lifeline: lifeline, exited: make(chan struct{})}
	cmd := exec.Command("/bin/sh", "-c", serviceScript, "sh", program, s.dir())
	cmd.Env = slices.DeleteFunc(os.Environ(), forCensusAlone)
	cmd.ExtraFiles, cmd.Stderr, cmd.WaitDelay = []*os.File{watched}, &s.stderr, 100*time.Millisecond
	// In its own group it is spared the terminal's Ctrl-C, and can still remove containers after one.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := errors.Join(cmd.Start(), watched.Close()); err != nil {
		folder.remove()
		return nil, errors.Join(explain("start podman", err), lifeline.Close())
	}
	go func() {
		_ = cmd.Wait() // whoever needs the service reports that it is gone
		close(s.exited)
	}()
	if err := s.awaitSocket(ctx); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// forCensusAlone picks the variables by which podman would speak to systemd in census's
// name, and those that would make it a remote client.
func forCensusAlone(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return slices.Contains([]string{
		"NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "CONTAINER_HOST", "CONTAINER_CONNECTION",
	}, name)
}

func (s *service) answers() bool {
	conn, err := net.Dial("unix", s.socket())
	return err == nil && conn.Close() == nil
}

func (s *service) awaitSocket(ctx context.Context) error {
	const limit = 2 * time.Minute // the first start after a boot checks all of podman's storage
	late := time.After(limit)
	for !s.answers() {
		select {
		case <-s.exited:
			return explain("start podman's service", errors.New(strings.TrimSpace(s.stderr.String())))
		case <-late:
			return evidence.Problemf(evidence.CauseTimeout, "podman's service did not answer within %s", limit).
				Then(askPodman)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

func (s *service) stop() {
	_ = s.lifeline.Close()
	select {
	case <-s.exited:
	case <-time.After(10 * time.Second):
	}
	s.remove() // the subshell may have been killed with the service
}
