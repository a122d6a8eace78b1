package run

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"time"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/stage"
)

// Default limits. A halogen pass can be silent for many minutes while the kernel compacts memory.
const (
	defaultTimeout = config.Duration(24 * time.Hour)
	defaultStall   = config.Duration(time.Hour)
)

// worker runs one job on one device, or several that share a server.
// It has a goroutine of its own, and copies of whatever the scheduler may change.
type worker struct {
	plan     *Plan
	printer  *progress.Printer
	runID    string
	device   *device
	files    *checkpointFiles
	attempts []attempt
	session  *engine.Session
	recorder *recorder
	memory   *machine.Watch
}

// attempt is a job with everything looked up that it needs.
type attempt struct {
	job    *job
	reason string
	result *evidence.Result
	input  *evidence.Result
	corpus *corpusFile
	second *checkpointFiles
	dump   *store.Dump
}

// outcome is a worker's report of one job.
type outcome struct {
	job    *job
	device *device
	result *evidence.Result
	dump   *store.Dump
	// err is set where no result was stored.
	err error
	// last frees the device.
	last bool
}

var errNotStarted = errors.New("not started")

func (s *scheduler) newWorker(on *device, jobs []*job) *worker {
	w := &worker{
		plan: s.Plan, printer: s.printer, runID: s.ledger.record.ID, device: on, files: s.filesOf(jobs[0]),
		recorder: newRecorder(),
	}
	launcher := s.launcherOf(jobs[0], on)
	launcher.owner = s.scratch.Dir
	w.session = launcher.newSession(w.files, filepath.Join(s.scratch.Dir, store.NewID(time.Now())), w.recorder)
	for _, j := range jobs {
		w.attempts = append(w.attempts, s.newAttempt(j, s.identify(j, on)))
	}
	return w
}

func (r *resolver) newAttempt(j *job, result *evidence.Result) attempt {
	result.Metrics = evidence.Metrics{}
	a := attempt{
		job: j, reason: j.reason, result: result, input: j.inputResult(),
		dump: r.archive.dumps[dumpOf(j.inputResult())],
	}
	if j.Corpus != nil {
		a.corpus = r.inputs.corpora[j.Corpus.Name]
	}
	if j.Second != nil {
		a.second = r.inputs.checkpoints[j.Second.Name]
	}
	return a
}

func (a attempt) newMeasurement(session *engine.Session, results store.Results) *stage.Measurement {
	m := &stage.Measurement{Session: session, Result: a.result, Input: a.input}
	m.ReadInput = func(name string) ([]byte, error) { return results.ReadArtifact(a.input, name) }
	m.Dump = filepath.Join(session.Scratch, "dump", "reference.dump")
	if a.dump != nil {
		m.Dump = a.dump.Path
	}
	if a.corpus != nil {
		m.Corpus = a.corpus.corpus
	}
	if a.second != nil {
		for _, file := range a.second.files {
			m.Second = append(m.Second, resolved(file))
		}
	}
	return m
}

func (w *worker) run(ctx context.Context, done chan<- outcome) {
	if w.attempts[0].job.UsesGPU() {
		w.memory = machine.WatchMemory(w.plan.Config.GPU, w.device.index)
	}
	for i, a := range w.attempts {
		report := outcome{
			job: a.job, device: w.device, result: a.result, err: errNotStarted, last: i == len(w.attempts)-1,
		}
		if ctx.Err() == nil {
			report.dump, report.err = w.runJob(ctx, a, report.last)
		} else if report.last {
			w.leave(ctx)
		}
		done <- report
	}
}

// runJob measures, and stores a result whatever came of it.
func (w *worker) runJob(ctx context.Context, a attempt, last bool) (*store.Dump, error) {
	result, title := a.result, w.plan.Title(a.job.Job)
	w.printer.Printf("%s: measuring (%s)", title, a.reason)
	bar := w.printer.Start(title)
	defer bar.Done()
	w.recorder.locked(func() { w.recorder.bar = bar })

	started := time.Now()
	result.ID, result.Run, result.Started, result.Status = store.NewID(started), w.runID, started.UTC(), evidence.OK
	dump, err := w.measure(ctx, a)
	if err != nil {
		result.Problem = asProblem(ctx, err)
		result.Status = result.Problem.Status()
	}
	if result.Status == evidence.Error || result.Problem != nil && result.Problem.Cause == evidence.CauseNotFinite {
		result.Metrics, result.Scoring, result.Cases, result.Replies = evidence.Metrics{}, nil, nil, nil
		// A server that hung or ran out of memory is no use to the next job.
		w.session.Close()
	}
	result.Descriptors = w.plan.measures[result.Stage].Among(result.Metrics)
	if w.memory != nil {
		result.Provenance.PeakGPUBytes = w.memory.Peak()
	}
	if last {
		w.leave(ctx)
	}
	result.DurationSeconds = time.Since(started).Seconds()
	return dump, w.save(a.job.Target, result)
}

// measure returns nil only if the job's numbers are finite and its inputs stayed as they were hashed.
func (w *worker) measure(ctx context.Context, a attempt) (*store.Dump, error) {
	if err := errors.Join(os.MkdirAll(filepath.Join(w.session.Scratch, "dump"), 0o700),
		w.checkUnchanged(a)); err != nil {
		return nil, err
	}
	m := a.newMeasurement(w.session, w.plan.results())
	if w.memory != nil && w.plan.Config.GPU != config.NoGPU {
		m.GPUBytes = w.memory.Now
	}
	limited, stop := w.limit(ctx, a.job.Limits)
	err := a.job.Measure(limited, m)
	err = cmp.Or(context.Cause(limited), err) // a stage that was cut short may have counted that as a miss
	stop()
	err = cmp.Or(w.checkUnchanged(a), err, checkFinite(a.result.Metrics))
	if err != nil || a.job.DumpBytes == nil {
		return nil, err
	}
	dump, err := w.plan.cache().KeepDump(ctx, m.Dump)
	if err == nil {
		a.result.Scoring.Dump, a.result.Scoring.DumpBytes = dump.SHA256, dump.Bytes
	}
	return dump, err
}

func (w *worker) limit(ctx context.Context, limits config.Limits) (context.Context, func()) {
	timeout, stall := cmp.Or(limits.Timeout, defaultTimeout), cmp.Or(limits.Stall, defaultStall)
	ctx, cancel := context.WithCancelCause(ctx)
	after := func(limit config.Duration, cause evidence.Cause, what, setting string) *time.Timer {
		return time.AfterFunc(time.Duration(limit), func() {
			problem := evidence.Problemf(cause, "%s %s", what, limit).
				Then("if that is normal here, raise the stage's `%s`", setting)
			problem.Excerpt = w.recorder.lastLines()
			cancel(problem)
		})
	}
	total := after(timeout, evidence.CauseTimeout, "timed out after", "timeout")
	silence := after(stall, evidence.CauseStalled, "stalled: the engine said nothing for", "stall")
	w.recorder.locked(func() { w.recorder.alive = func() { silence.Reset(time.Duration(stall)) } })
	return ctx, func() {
		w.recorder.locked(func() { w.recorder.alive = func() {} })
		total.Stop()
		silence.Stop()
		cancel(nil)
	}
}

func (w *worker) checkUnchanged(a attempt) (err error) {
	err = cmp.Or(w.files.checkStamps(), w.session.Image.CheckUnchanged())
	if a.second != nil {
		err = cmp.Or(err, a.second.checkStamps())
	}
	// A file that has appeared, such as an overlay, would have been read without being hashed.
	if now, listErr := a.job.Target.Engine.Files(w.files.checkpoint); err == nil &&
		(listErr != nil || len(now) != len(w.files.files)) {
		err = evidence.Problemf(evidence.CauseFileChanged, "the files beside %s changed while census was using it",
			w.files.checkpoint.Path).
			Then("run again")
	}
	if a.corpus != nil && a.corpus.corpus.Path != "" {
		err = cmp.Or(err, a.corpus.stamp.Check(string(a.corpus.corpus.Path)))
	}
	return err
}

func checkFinite(metrics evidence.Metrics) error {
	for metric, value := range metrics {
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return evidence.Problemf(evidence.CauseNotFinite, "%s came out as %v", metric, value).
				Then("run `census run verify`, and try another back end")
		}
	}
	return nil
}

// leave gives the device back as it was found.
func (w *worker) leave(ctx context.Context) {
	w.session.Close()
	if w.memory != nil {
		if err := w.memory.AwaitReturn(context.WithoutCancel(ctx)); err != nil {
			w.recorder.Noticef("%v", err)
		}
		w.memory.Stop()
	}
	_ = os.RemoveAll(w.session.Scratch) // what stays goes with the run's scratch folder
}
