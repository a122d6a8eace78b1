package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"census/harness/evidence"
	"census/harness/export"
	"census/harness/host"
	"census/harness/judge"
	"census/harness/podman"
	"census/harness/progress"
	"census/harness/store"
	"census/harness/systemd"
)

// census is a plan being carried out. Only the scheduler's goroutine changes it.
type census struct {
	*Plan
	id      string
	printer *progress.Printer
	steps   []*step
	devices []*device
	// files is the lane of the tasks that need no GPU.
	files   *device
	podman  containers
	images  map[string]image
	scratch *store.Scratch
	dumps   map[evidence.Digest]*store.Dump
	past    func() map[evidence.Job]evidence.Entry
	costs   func() map[*step]cost
	notices []string
	gpuHold
}

// step is a task in a census.
type step struct {
	*Task
	input *step
	state state
	// reason says why no stored result will do.
	reason string
	result *evidence.Result
	device *device
	entry  evidence.Entry
}

type state int

const (
	waiting  state = iota // for its files or its input
	runnable              // nothing stored answers it
	running
	finished
)

func (s *step) inputResult() *evidence.Result {
	if s.input == nil {
		return nil
	}
	return s.input.result
}

// device is a lane that runs one job at a time.
type device struct {
	host.Facts
	// index is nil where the lane has the whole host's GPUs.
	index *int
	err   error
	busy  bool
}

// image is a name in the config, resolved once a run.
type image struct {
	podman.Image
	err error
}

func (p *Plan) newCensus(printer *progress.Printer) *census {
	c := &census{
		Plan: p, id: store.NewID(time.Now()), printer: printer,
		images: map[string]image{}, dumps: map[evidence.Digest]*store.Dump{}, notices: slices.Clone(p.Notices),
	}
	c.past, c.costs = sync.OnceValue(c.readPast), sync.OnceValue(c.readCosts)
	byTask := map[*Task]*step{}
	for _, task := range p.Tasks {
		byTask[task] = &step{Task: task}
		c.steps = append(c.steps, byTask[task])
	}
	for _, s := range c.steps {
		if s.Input != nil && byTask[s.Input] == nil {
			byTask[s.Input] = &step{Task: s.Input, state: finished}
		}
		s.input = byTask[s.Input]
	}
	c.findDevices()
	return c
}

func (c *census) close() {
	c.podman.close()
	for _, dump := range c.dumps {
		dump.Release()
	}
}

// Run carries out the plan, and stores and returns its record. A job that fails is part
// of the record. The error is for what went wrong around the jobs, and may come with one.
func (p *Plan) Run(ctx context.Context, printer *progress.Printer) (*evidence.Run, error) {
	c := p.newCensus(printer)
	defer c.close()
	run := &evidence.Run{
		Schema: evidence.Version, ID: c.id, Census: Version(), Config: p.Config.ID(), Reference: p.Config.Reference,
		Host: evidence.Host{Name: c.devices[0].Name, State: c.devices[0].State}, Started: time.Now().UTC(),
	}
	err := c.carryOut(ctx)
	for _, s := range c.steps {
		if s.state != finished {
			c.skip(s, unstarted(ctx, err))
		}
		run.Results = append(run.Results, s.entry)
	}
	run.Finished, run.Interrupted, run.Notices = time.Now().UTC(), ctx.Err() != nil, c.notices
	run.Verdict = evidence.VerdictOf(run.Results)
	systemd.Notify("finished: " + string(run.Verdict))
	return run, errors.Join(err, p.results().SaveRun(run))
}

// Announce tells the textfile and on_finish of a finished run.
func (p *Plan) Announce(ctx context.Context, run *evidence.Run) error {
	var textfileErr, hookErr error
	if p.Config.Textfile != "" {
		textfileErr = export.Textfile(string(p.Config.Textfile), run)
	}
	if len(p.Config.OnFinish) > 0 {
		hookErr = export.OnFinish(ctx, p.Config.OnFinish, p.Config.Dir, run)
	}
	return errors.Join(textfileErr, hookErr)
}

func (c *census) carryOut(ctx context.Context) (err error) {
	if err := recoverHost(ctx, c.printer, &c.podman, c.cache(), c.needsPodman()); err != nil {
		c.noticef("could not clean up after an earlier census: %v", err)
	}
	if err := c.results().Check(); err != nil {
		return err
	}
	if c.scratch, err = c.cache().NewScratch(c.id); err != nil {
		return fmt.Errorf("prepare the cache: %w", err)
	}
	defer func() { err = errors.Join(err, c.releaseGPU(ctx), c.scratch.Close()) }()

	ready := c.prepareInputs(ctx)
	c.fetchTexts(ctx, c.printer)
	c.resolveImages(ctx, true)
	c.schedule(ctx, ready)
	return nil
}

func unstarted(ctx context.Context, err error) *evidence.Problem {
	if ctx.Err() != nil {
		return asProblem(ctx, err)
	}
	return evidence.Problemf(evidence.CauseOther, "the census ended before this job started")
}

func (c *census) noticef(format string, args ...any) {
	c.notices = append(c.notices, fmt.Sprintf(format, args...))
}

// finish judges a result, measured or reused, into the step's entry.
func (c *census) finish(s *step, result *evidence.Result, reused bool) {
	s.state, s.entry = finished, s.newEntry(result.Status, result.Problem)
	entry := &s.entry
	entry.Reused, entry.Partial, entry.Key, entry.Result = reused, result.Partial, result.Key, result.ID
	entry.Notices = slices.Clone(result.Notices)
	maps.Copy(entry.Metrics, result.Metrics)
	if reused {
		entry.Reason = ""
	}
	if s.Judge != nil {
		s.Judge(result, entry)
	}
	if result.Status == evidence.OK {
		s.result = result
		c.checkDrift(s)
	}
	entry.Gates = judge.Gates(c.Config.Gates, result, entry.Metrics)
	if slices.ContainsFunc(entry.Gates, func(g evidence.Gate) bool { return g.Outcome == evidence.Fail }) ||
		entry.Drift != nil && entry.Drift.Outcome == evidence.Fail {
		entry.Status = evidence.Failed
	}
	c.announce(s, result)
}

func (c *census) checkDrift(s *step) {
	if s.result.Partial || len(s.result.Subject.Files) == 0 {
		return
	}
	series := judge.Series(s.result, s.inputResult(), s.Anchor)
	var err error
	if s.entry.Drift, err = judge.Drift(c.results(), c.Config.Drift, series, s.result); err != nil {
		s.entry.Status, s.entry.Problem = evidence.Error, asProblem(context.Background(), fmt.Errorf("check for drift: %w", err))
	}
}

// skip ends a step that lacks its input, and refuse one that cannot start.
func (c *census) skip(s *step, why *evidence.Problem) {
	s.state, s.entry = finished, s.newEntry(evidence.Skipped, why)
	if why.Cause != evidence.CauseInterrupted {
		c.announce(s, nil)
	}
}

func (c *census) refuse(ctx context.Context, s *step, err error) {
	s.state, s.entry = finished, s.newEntry(evidence.Error, asProblem(ctx, err))
	c.announce(s, nil)
}

func (s *step) newEntry(status evidence.Status, problem *evidence.Problem) evidence.Entry {
	job := s.Job()
	return evidence.Entry{
		Stage: job.Stage, Checkpoint: job.Checkpoint, Corpus: job.Corpus,
		Status: status, Problem: problem, Reason: s.reason, Metrics: evidence.Metrics{},
	}
}

func (c *census) announce(s *step, result *evidence.Result) {
	line := fmt.Sprintf("%s: %s", c.Title(s.Task), s.entry.Status)
	switch {
	case s.entry.Reused:
		line += ", reused from " + when(result)
	case result != nil:
		line += fmt.Sprintf(" in %.1f s", result.DurationSeconds)
	}
	if problem := s.entry.Problem; problem != nil {
		line += ": " + problem.Error()
		if problem.Excerpt != "" {
			line += "\n  the engine's last lines:" + indent(problem.Excerpt)
		}
	}
	c.printer.Printf("%s", line)
}

func when(result *evidence.Result) string { return result.Started.Local().Format("2006-01-02 15:04") }
