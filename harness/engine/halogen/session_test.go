package halogen

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/runtime"
)

// recorder keeps what a job says.
type recorder struct {
	mu        sync.Mutex
	progress  []string
	notices   []string
	effective evidence.Fields
	phases    []string
	attached  map[string]string
}

func (r *recorder) do(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *recorder) Write(data []byte) (int, error) { return len(data), nil }
func (r *recorder) Effective(name, value string)   { r.do(func() { r.effective[name] = value }) }
func (r *recorder) Phase(name string, _ time.Duration) {
	r.do(func() { r.phases = append(r.phases, name) })
}

func (r *recorder) Progress(phase string, done, total int64) {
	r.do(func() { r.progress = append(r.progress, fmt.Sprintf("%s %d/%d", phase, done, total)) })
}

func (r *recorder) Noticef(format string, args ...any) {
	r.do(func() { r.notices = append(r.notices, fmt.Sprintf(format, args...)) })
}

func (r *recorder) Attach(name string, content []byte, _ bool) {
	r.do(func() { r.attached[name] = string(content) })
}

func newSession() (*engine.Session, *recorder) {
	r := &recorder{effective: evidence.Fields{}, attached: map[string]string{}}
	return &engine.Session{Recorder: r}, r
}

// recording is a container that plays back some output.
type recording struct {
	runtime.Process
	stdout, stderr string
	code           int
	spec           runtime.Spec
}

func (r recording) Remove() error { return nil }

func (r recording) Wait(context.Context) (runtime.Exit, error) {
	_, _ = io.WriteString(r.spec.Stderr, r.stderr)
	_, _ = io.WriteString(r.spec.Stdout, r.stdout)
	return runtime.Exit{Code: r.code}, nil
}

// play runs a tool mode whose container is the recording.
func (r recording) play(t *testing.T, mode string) (string, *recorder, error) {
	t.Helper()
	s, said := newSession()
	s.Launch = func(_ context.Context, spec runtime.Spec) (runtime.Process, error) {
		r.spec = spec
		return r, nil
	}
	stdout, err := runTool(t.Context(), s, runtime.Spec{Args: []string{mode}})
	return stdout, said, err
}

func problemOf(t *testing.T, err error) *evidence.Problem {
	t.Helper()
	var problem *evidence.Problem
	require.ErrorAs(t, err, &problem)
	return problem
}

// write makes files under dir.
func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
}

// configure makes the engine for a config in dir that goes on with the given settings.
func configure(t *testing.T, dir, settings string) halogen {
	t.Helper()
	cfg, err := config.Parse(filepath.Join(dir, "census.yaml"),
		[]byte("engine: halogen\nimage: x\ncache: cache\n"+settings))
	require.NoError(t, err)
	return newEngine(cfg).(halogen)
}
