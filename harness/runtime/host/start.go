package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/runtime"
)

// defaultGrace is the time between SIGTERM and SIGKILL.
const defaultGrace = 10 * time.Second

// outputPatience bounds the wait for a pipe that is held open by a descendant which cannot be found.
const outputPatience = 500 * time.Millisecond

// The watchdog leads the process's group. Its input closes however census dies, and it then ends the group,
// and on Linux whatever has left it. Its arguments are the grace in tenths of a second, the link to the root,
// and the ID in the environment of the process's descendants.
const watchdogScript = `trap '' TERM HUP INT
read -r pid; read -r _
kill -TERM 0 $pid
tenths=$1
while [ "$tenths" -gt 0 ] && kill -0 "$pid"; do sleep 0.1; tenths=$((tenths - 1)); done
[ "$tenths" -gt 0 ] || kill -KILL "$pid"
for pass in 1 2; do
	for marked in $(grep -l "$3" /proc/[0-9]*/environ); do marked=${marked%/*}; kill -KILL "${marked##*/}"; done
done
rm -f "$2"
kill -KILL 0`

// Start starts a process in a group of its own.
func (r *Runtime) Start(ctx context.Context, spec runtime.Spec) (runtime.Process, error) {
	p := &process{
		spec: spec, id: rand.Text(), grace: cmp.Or(spec.StopTimeout, defaultGrace),
		root: filepath.Join(spec.Scratch, "root"), link: r.Root(spec.Scratch), exited: make(chan struct{}),
	}
	program, found := runtime.Find(pathOf(spec.Image), spec.Entrypoint[0])
	if !found {
		return nil, evidence.Problemf(evidence.CauseUnsupported, "there is no program %s", spec.Entrypoint[0]).
			Then("install it, or name its folder under `programs`")
	}
	env, err := environmentOf(spec)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	if err := p.layOut(); err != nil {
		return nil, fmt.Errorf("prepare the engine's folder: %w", err)
	}
	if spec.GPU == config.CUDA {
		loadUnifiedMemory(ctx)
	}
	p.record = recordOf(spec, env, canConfine())
	if err := p.start(program, env); err != nil {
		p.cleanUp()
		return nil, err
	}
	return p, nil
}

// loadUnifiedMemory does what CUDA would do at its first use. A confined process cannot, since the helper is setuid.
func loadUnifiedMemory(ctx context.Context) {
	if _, err := os.Stat("/dev/nvidia-uvm"); err != nil {
		// The engine reports a GPU that does not work.
		_ = exec.CommandContext(ctx, "nvidia-modprobe", "-u", "-c=0").Run()
	}
}

// layOut makes the root, with a link for each mount.
func (p *process) layOut() error {
	for _, private := range []string{"home", "tmp"} {
		if err := os.MkdirAll(filepath.Join(p.root, private), 0o700); err != nil {
			return err
		}
	}
	for _, mount := range p.spec.Mounts {
		place := filepath.Join(p.root, strings.TrimPrefix(mount.Target, p.link))
		source, err := filepath.Abs(mount.Source)
		if err := cmp.Or(err, os.MkdirAll(filepath.Dir(place), 0o700), os.Symlink(source, place)); err != nil {
			return errors.Join(err, os.RemoveAll(p.root))
		}
	}
	return os.Symlink(p.root, p.link)
}

func (p *process) start(program string, env evidence.Fields) error {
	tenths := strconv.FormatInt(p.grace.Milliseconds()/100, 10)
	p.watchdog = exec.Command("/bin/sh", "-c", watchdogScript, "census-watchdog", tenths, p.link, p.id)
	p.watchdog.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	p.watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := p.watchdog.StdinPipe()
	if err := cmp.Or(err, p.watchdog.Start()); err != nil {
		return fmt.Errorf("start the engine's watchdog: %w", err)
	}

	cmd := exec.Command(program, slices.Concat(p.spec.Entrypoint[1:], p.spec.Args)...)
	cmd.Dir, cmd.SysProcAttr = p.root, &syscall.SysProcAttr{Setpgid: true, Pgid: p.watchdog.Process.Pid}
	// Like a container, it has an empty home.
	private := evidence.Fields{"HOME": filepath.Join(p.link, "home"), "TMPDIR": filepath.Join(p.link, "tmp")}
	cmd.Env = assignments(private.With(env).With(p.marks()))
	stdout, stdoutErr := p.pipeTo(p.spec.Stdout)
	stderr, stderrErr := p.pipeTo(p.spec.Stderr)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err = cmp.Or(stdoutErr, stderrErr)
	if err == nil {
		err = startConfined(cmd, p.limits())
	}
	_, _ = stdout.Close(), stderr.Close()
	if err != nil {
		return evidence.Problemf(evidence.CauseUnsupported, "start %s: %v", program, err).
			Then("check that it is a program for this machine, and that you may run it")
	}
	p.main, p.pid = cmd.Process, cmd.Process.Pid
	_, _ = fmt.Fprintln(lifeline, p.pid) // a watchdog that has died is made up for by `census recover`
	go p.await(cmd)
	return nil
}

// pipeTo gives the end of a pipe that the process writes to.
func (p *process) pipeTo(writer io.Writer) (*os.File, error) {
	read, write, err := os.Pipe()
	if err == nil {
		p.pipes = append(p.pipes, read)
		p.output.Go(func() { drain(cmp.Or(writer, io.Discard), read) })
	}
	return write, err
}

// drain copies from a pipe until it closes or its deadline passes, and then what it still holds.
func drain(writer io.Writer, pipe *os.File) {
	const largestPipe = 1 << 20
	defer func() { _ = pipe.Close() }()
	// The writers report their own failures.
	if _, err := io.Copy(writer, pipe); errors.Is(err, os.ErrDeadlineExceeded) {
		_ = pipe.SetReadDeadline(time.Now().Add(outputPatience))
		rest := make([]byte, largestPipe)
		count, _ := pipe.Read(rest)
		_, _ = writer.Write(rest[:count])
	}
}

// limits are what a process may do beyond reading.
type limits struct {
	writable []string
	network  bool
}

func (p *process) limits() limits {
	writable := []string{p.root, "/proc", "/dev"}
	for _, mount := range p.spec.Mounts {
		source, _ := filepath.EvalSymlinks(mount.Source)
		if mount.Writable {
			writable = append(writable, mount.Source)
		} else if strings.HasPrefix(source, "/dev/shm/") && writable[2] == "/dev" {
			devices, _ := filepath.Glob("/dev/*")
			writable = slices.Replace(writable, 2, 3,
				slices.DeleteFunc(devices, func(path string) bool { return path == "/dev/shm" })...)
		}
	}
	return limits{writable, p.spec.Port != 0 || p.spec.Loopback}
}
