package engine

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"census/harness/evidence"
	"census/harness/runtime"
)

const (
	// keptLines of output are searched for markers, and the last excerptLines of them shown.
	keptLines    = 400
	excerptLines = 12
	keptBytes    = 1000 // of each kept line
)

// Command is a container and how to listen to it.
type Command struct {
	// Spec leaves out the image, the GPU, the labels and the writers.
	runtime.Spec
	// OnStdout and OnStderr get each line, one call at a time. An error ends the container and is returned.
	OnStdout, OnStderr func(line string) error
	// Markers explain a failure. The first that matches a line of output wins.
	Markers []Marker
}

// Marker is a line by which an engine shows why it failed.
type Marker struct {
	Pattern *regexp.Regexp
	Problem evidence.Problem
}

// NewMarker is the marker for lines that match a pattern.
func NewMarker(pattern string, cause evidence.Cause, message, next string) Marker {
	return Marker{regexp.MustCompile(pattern), evidence.Problem{Cause: cause, Message: message, Next: next}}
}

// Process is a running container.
type Process struct {
	container runtime.Process
	markers   []Marker
	stop      context.CancelCauseFunc
	done      chan struct{}
	exit      runtime.Exit
	err       error

	mu   sync.Mutex
	tail []string
	// printed counts the bytes of both streams, and flooded is set once they pass a limit.
	printed atomic.Int64
	flooded atomic.Bool
}

// Run runs a container to its end and removes it. A non-zero exit is an *ExitError.
func (s *Session) Run(ctx context.Context, command Command) error {
	process, err := s.Start(ctx, command)
	if err != nil {
		return err
	}
	select {
	case <-process.Done():
		return process.Err()
	case <-ctx.Done():
		process.Stop()
		return context.Cause(ctx)
	}
}

// Start starts a container that lives until it ends or Stop is called. ctx covers only the start.
func (s *Session) Start(ctx context.Context, command Command) (*Process, error) {
	life, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	p := &Process{markers: command.Markers, stop: stop, done: make(chan struct{})}
	stdout := &lineWriter{process: p, log: s, listen: command.OnStdout}
	stderr := &lineWriter{process: p, log: s, listen: command.OnStderr}
	command.Stdout, command.Stderr = stdout, stderr
	var err error
	if p.container, err = s.Launch(ctx, command.Spec); err != nil {
		stop(err)
		return nil, err
	}
	go func() {
		defer close(p.done)
		exit, waitErr := p.container.Wait(life)
		removeErr := p.container.Remove()
		stdout.flush()
		stderr.flush()
		p.exit, p.err = exit, context.Cause(life)
		if p.err == nil {
			p.err = errors.Join(waitErr, removeErr)
		}
		stop(nil)
	}()
	return p, nil
}

var errStopped = errors.New("census stopped the container")

// Stop ends the container gently and returns once it is removed.
func (p *Process) Stop() {
	p.stop(errStopped)
	<-p.done
}

// Done is closed once the container has ended and is removed.
func (p *Process) Done() <-chan struct{} { return p.done }

// Address is the host:port on loopback that reaches Spec.Port.
func (p *Process) Address() string { return p.container.Address() }

// ExitKilled is the exit code after SIGKILL.
const ExitKilled = 128 + 9

// ExitError is a container that ended badly.
type ExitError struct {
	Code    int
	Problem *evidence.Problem
}

func (e *ExitError) Error() string { return e.Problem.Error() }
func (e *ExitError) Unwrap() error { return e.Problem }

// Err says, after Done, why the container ended. It is nil for exit code 0.
func (p *Process) Err() error {
	if p.err != nil || p.exit.Code == 0 {
		return p.err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	problem := Diagnose(p.exit, p.tail, p.markers)
	problem.Excerpt = Excerpt(p.tail)
	return &ExitError{p.exit.Code, problem}
}

// Excerpt is as much of the end of an engine's output as a terminal should show.
func Excerpt(lines []string) string {
	return strings.Join(lines[max(0, len(lines)-excerptLines):], "\n")
}

// diskFull is the C library's wording, and so every engine's.
// It goes first, since an engine may misname what follows from it.
var diskFull = NewMarker(`(?i)no space left on device|disk quota exceeded`,
	evidence.CauseDiskFull, "the disk is full", "free some space under the cache, for example with `census gc`")

// Diagnose explains a non-zero exit from the engine's last lines.
func Diagnose(exit runtime.Exit, lines []string, markers []Marker) *evidence.Problem {
	for _, marker := range append([]Marker{diskFull}, markers...) {
		for _, line := range lines {
			if marker.Pattern.MatchString(line) {
				return &marker.Problem
			}
		}
	}
	switch {
	case exit.OOMKilled:
		return evidence.Problemf(evidence.CauseOutOfMemory, "the kernel killed the engine for want of memory").
			Then("free some memory, or use a shorter context")
	case exit.Code == ExitKilled:
		return evidence.Problemf(evidence.CauseOther, "the engine was killed (exit code %d)", ExitKilled).
			Then("if nobody killed it, look for the out-of-memory killer in `journalctl -k`")
	}
	return evidence.Problemf(evidence.CauseOther, "the engine ended with exit code %d", exit.Code).
		Then("its log, stored with this result, should say why")
}
