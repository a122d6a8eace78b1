package servertest

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/openai"
	"census/harness/evidence"
	"census/harness/retry"
	"census/harness/stage"
)

// Outcome is a job that ran outside the harness.
type Outcome struct {
	*evidence.Result
	Job *stage.Job
	Err error
	// Attached are its artifacts by name.
	Attached map[string][]byte
}

// Plan plans a stage for a running server with two checkpoints, a and b. more is further lines of the config.
func Plan(t testing.TB, tested stage.Stage, url, more string) ([]*stage.Job, *config.Config) {
	t.Helper()
	text := fmt.Sprintf(
		"engine: openai\nurl: %s\ncache: c\nreference: a\ncheckpoints: {a: {model: %s}, b: {model: second}}\n%s",
		url, Model, more)
	cfg, err := config.Parse("census.yaml", []byte(text))
	require.NoError(t, err)
	catalog := stage.Catalog{Engines: []engine.Definition{openai.Definition}}
	jobs, err := tested.Plan(stage.Request{Config: cfg, Target: catalog.Targets(cfg, nil)})
	require.NoError(t, err)
	return jobs, cfg
}

// Measure runs the reference's job of a stage, after any changes to its measurement.
func (s *Server) Measure(t testing.TB, tested stage.Stage, more string, changes ...func(*stage.Measurement)) Outcome {
	t.Helper()
	jobs, cfg := Plan(t, tested, s.URL, more)
	require.NoError(t, cfg.Err())
	outcome := Outcome{Result: &evidence.Result{Status: evidence.OK}, Job: jobs[0], Attached: map[string][]byte{}}
	session := &engine.Session{Checkpoint: outcome.Job.Checkpoint, Recorder: recorder{io.Discard, outcome}}
	m := &stage.Measurement{Session: session, Result: outcome.Result}
	if outcome.Job.Corpus != nil {
		m.Corpus = *outcome.Job.Corpus
	}
	for _, change := range changes {
		change(m)
	}
	if outcome.Err = outcome.Job.Measure(Impatient(t), m); outcome.Err != nil {
		require.ErrorAs(t, outcome.Err, &outcome.Problem)
		outcome.Status = outcome.Problem.Status()
	}
	return outcome
}

// Impatient is the test's context, with retries that take next to no time.
func Impatient(t testing.TB) context.Context {
	return retry.WithPolicy(t.Context(), retry.Policy{Backoff: time.Millisecond, MaxWait: 20 * time.Millisecond})
}

// Judged is the entry that a run would make of the outcome.
func (o Outcome) Judged() evidence.Entry {
	entry := evidence.Entry{Status: o.Status, Metrics: o.Metrics, Problem: o.Problem}
	o.Job.Judge(o.Result, &entry)
	return entry
}

type recorder struct {
	io.Writer
	into Outcome
}

func (recorder) Progress(string, int64, int64) {}
func (recorder) Phase(string, time.Duration)   {}

func (r recorder) Effective(name, value string) {
	r.into.Provenance.Effective = r.into.Provenance.Effective.With(evidence.Fields{name: value})
}

func (r recorder) Noticef(format string, args ...any) {
	r.into.Notices = append(r.into.Notices, fmt.Sprintf(format, args...))
}

func (r recorder) Attach(name string, content []byte, private bool) {
	r.into.Attached[name] = content
	r.into.Artifacts = append(r.into.Artifacts, evidence.Artifact{Name: name, Private: private})
}
