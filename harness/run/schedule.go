package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"census/harness/display/progress"
	"census/harness/evidence/store"
	"census/harness/machine/systemd"
	"census/harness/stage"
)

// scheduler decides when and where each job runs. One goroutine owns it, and workers report to that one.
type scheduler struct {
	*resolver
	ledger  *ledger
	printer *progress.Printer
	scratch *store.Scratch
	lease   lease
	done    chan outcome
	// These do their work at the first call only.
	costs               func() map[*job]cost
	lockGPUs, clearGPUs func() error
}

// run runs every job, or after an interruption waits for those under way.
func (s *scheduler) run(ctx context.Context, hashed <-chan *checkpointFiles) {
	for {
		s.advance(ctx)
		if hashed == nil && len(s.running()) == 0 {
			return
		}
		select {
		case found, more := <-hashed:
			if more {
				s.inputs.checkpoints[found.checkpoint.Name] = found
			} else {
				hashed = nil
			}
		case outcome := <-s.done:
			s.collect(ctx, outcome)
		}
	}
}

func (s *scheduler) running() []*job {
	return filter(s.jobs, func(j *job) bool { return j.state == running })
}

// advance settles what needs no measuring and starts what can start, until neither is left.
func (s *scheduler) advance(ctx context.Context) {
	for moved := true; moved && ctx.Err() == nil; {
		for _, j := range s.jobs {
			if j.state == waiting && s.hasInputs(j) && j.isCalledFor() {
				s.settle(ctx, j)
			}
		}
		moved = slices.ContainsFunc(s.longestFirst(s.startable()), func(j *job) bool { return s.start(ctx, j) })
	}
}

// settle finishes a job that can be reused, or cannot run. Any other becomes runnable.
func (s *scheduler) settle(ctx context.Context, j *job) {
	switch d := s.decide(ctx, j); d.action {
	case refuse:
		s.ledger.refuse(ctx, j, d.reason)
	case skip:
		s.ledger.skip(j, problemOf(d.reason))
	case reuse:
		j.device = d.stored.device
		s.ledger.finish(j, d.stored.result, true)
	case measure:
		j.state, j.reason = runnable, d.reason.Error()
	case wait:
	}
}

// startable lists the runnable jobs that should not wait for another.
func (s *scheduler) startable() []*job {
	unverified, serverWaits := map[string]bool{}, map[string]bool{}
	for _, j := range s.jobs {
		switch {
		case j.Quiet && j.state == running:
			return nil
		case j.Needs < stage.NeedsGPU && j.input == nil && j.state != finished:
			unverified[j.Checkpoint.Name] = true
		case j.Needs == stage.NeedsServer && j.state == waiting:
			serverWaits[j.Checkpoint.Name] = true
		}
	}
	// Serving units are down from the first GPU job to the last, so all the reading comes first.
	stillReading := len(s.Config.StopUnits) > 0 && (len(unverified) > 0 || len(s.inputs.unhashed()) > 0)
	return filter(s.jobs, func(j *job) bool {
		awaitsChecks := j.Needs >= stage.NeedsGPU && (stillReading || unverified[j.Checkpoint.Name])
		awaitsOtherServerJobs := j.Needs == stage.NeedsServer && serverWaits[j.Checkpoint.Name]
		return j.state == runnable && !awaitsChecks && !awaitsOtherServerJobs
	})
}

// longestFirst keeps several devices busy to the end: inputs go first, then the longest jobs,
// so that only short ones are left to even things out. One device keeps the plan's order.
func (s *scheduler) longestFirst(jobs []*job) []*job {
	if len(s.devices.gpus) == 1 || len(jobs) < 2 {
		return jobs
	}
	length := map[*job]float64{}
	for _, j := range jobs {
		length[j] = s.costs()[j].seconds
	}
	for _, j := range s.jobs {
		if j.state == waiting && j.input != nil {
			length[j.input] = math.Inf(1)
		}
	}
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(length[b], length[a]) })
	return jobs
}

// start hands a job to a free device, and reports whether the job moved on.
func (s *scheduler) start(ctx context.Context, j *job) bool {
	choices := s.devices.choicesFor(j)
	free := slices.IndexFunc(choices, func(d *device) bool { return !d.busy })
	if free < 0 {
		return false
	}
	on := choices[free]
	group := s.sharingWith(j, on)
	wantsQuiet := slices.ContainsFunc(group, func(member *job) bool { return member.Quiet })
	if wantsQuiet && len(s.running())+len(s.inputs.unhashed()) > 0 {
		return false
	}
	var err error
	if j.UsesGPU() {
		err = s.lockGPUs()
	}
	// The run that held the lock, or a job with the same key in this one, may have measured it by now.
	s.settle(ctx, j)
	if j.state == finished {
		return true
	}
	if err == nil && j.Needs >= stage.NeedsGPU {
		err = s.clearGPUs()
	}
	if err != nil {
		s.ledger.refuse(ctx, j, err)
		return true
	}
	worker := s.newWorker(on, group)
	for _, member := range group {
		member.state = running
	}
	on.busy = true
	s.notifyRunning()
	go worker.run(ctx, s.done)
	return true
}

// sharingWith gathers the jobs that can use the same model load as first. With several devices,
// a quiet job shares only with its like, since the other devices stand idle while it is loaded.
func (s *scheduler) sharingWith(first *job, on *device) []*job {
	return filter(s.jobs, func(j *job) bool {
		sameServer := first.Needs == stage.NeedsServer && j.Needs == stage.NeedsServer &&
			j.Checkpoint.Name == first.Checkpoint.Name
		compatible := j.Quiet == first.Quiet || len(s.devices.gpus) == 1
		return j == first || sameServer && compatible && j.state == runnable &&
			slices.Contains(s.devices.choicesFor(j), on)
	})
}

func (s *scheduler) collect(ctx context.Context, o outcome) {
	o.job.device = o.device
	if o.last {
		o.device.busy = false
	}
	if o.dump != nil {
		s.archive.keep(o.dump)
	}
	switch {
	case errors.Is(o.err, errNotStarted):
		o.job.state = runnable
	case o.err != nil:
		s.ledger.refuse(ctx, o.job, fmt.Errorf("store the result: %w", o.err))
	default:
		s.ledger.finish(o.job, o.result, false)
	}
	s.notifyRunning()
}

func (s *scheduler) notifyRunning() {
	var titles []string
	for _, j := range s.running() {
		titles = append(titles, s.Title(j.Job))
	}
	if len(titles) > 0 {
		systemd.Notify(strings.Join(titles, ", "))
	}
}
