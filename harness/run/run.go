package run

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/machine/doctor"
	"census/harness/machine/systemd"
	"census/harness/retry"
)

// Run carries out the plan, and stores and returns its record. A job that fails is part
// of the record. The error is for what went wrong around the jobs, and may come with one.
func (p *Plan) Run(ctx context.Context, printer *progress.Printer) (*evidence.Run, error) {
	ctx = retry.WithNotices(ctx, printer.Printf)
	resolver := p.newResolver()
	defer resolver.close()
	ledger := newLedger(resolver, printer)
	err := execute(ctx, resolver, ledger, printer)

	record := ledger.conclude(ctx)
	NoteError(record, err)
	p.Config.SecretsFor(config.Checkpoint{}).Run(record)
	saveErr := p.results().SaveRun(record)
	NoteError(record, saveErr)
	systemd.Notify("finished: " + string(record.Verdict))
	return record, errors.Join(err, saveErr)
}

// NoteError keeps a hook from hearing of a pass where, say, the serving unit did not come back.
func NoteError(record *evidence.Run, err error) {
	if err == nil {
		return
	}
	record.Notices = append(record.Notices, err.Error())
	if record.Verdict != evidence.VerdictFail {
		record.Verdict = evidence.VerdictError
	}
}

// execute prepares the host, runs the jobs, and leaves the host as it was found.
func execute(ctx context.Context, r *resolver, ledger *ledger, printer *progress.Printer) (err error) {
	systemd.Notify("preparing")
	s := &scheduler{
		resolver: r, ledger: ledger, printer: printer, lease: lease{printer: printer}, done: make(chan outcome),
	}
	s.costs = sync.OnceValue(r.readCosts)
	s.lockGPUs = sync.OnceValue(func() error { return s.lock(ctx) })
	s.clearGPUs = sync.OnceValue(func() error { return s.clear(ctx) })
	s.recoverHost(ctx)
	if err := r.results().Check(); err != nil {
		return err
	}
	s.scratch, err = r.cache().NewScratch(ledger.record.ID)
	if err != nil {
		return fmt.Errorf("prepare the cache: %w", err)
	}
	defer func() { err = errors.Join(err, s.lease.release(ctx), s.scratch.Close()) }()

	hashed := r.startHashing(ctx, printer)
	r.inputs.fetchCorpora(ctx, printer)
	r.resolveImages(ctx, printer)
	s.run(ctx, hashed)
	return nil
}

func (s *scheduler) recoverHost(ctx context.Context) {
	if err := recoverHost(ctx, s.printer, s.runtimes, s.usedRuntimes(), s.cache()); err != nil && ctx.Err() == nil {
		s.ledger.noticef("could not clean up after an earlier census: %v", err)
	}
}

func (s *scheduler) lock(ctx context.Context) error {
	if err := s.lease.lock(ctx, s.Config.GPU, s.devices.gpus, "census run "+s.ledger.record.ID); err != nil {
		return err
	}
	s.recoverHost(ctx) // the last holder may have been killed since this run began
	return nil
}

// clear checks the host before the long part, and stops the serving units.
// Files and images are not checked, since a bad one fails only its own jobs.
func (s *scheduler) clear(ctx context.Context) error {
	expected := s.estimate(s.costs())
	if summary := expected.String(); summary != "" {
		s.printer.Printf("%s", summary)
	}
	findings := s.examineTargets(expected, func(needs doctor.Input) doctor.Findings { return doctor.Check(ctx, needs) })
	for _, warning := range findings.Warnings() {
		s.printer.Printf("warning: %s", warning)
		s.ledger.noticef("%s", warning)
	}
	if err := findings.Err(); err != nil {
		return err
	}
	stopped, err := s.lease.stopUnits(ctx, s.Config.StopUnits)
	if stopped {
		// Whatever they held must be free before it becomes the baseline of the first job.
		if err := machine.AwaitRelease(ctx); err != nil {
			s.ledger.noticef("%v", err)
		}
	}
	return err
}
