package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/evidence/store"
	"census/harness/run"
)

// Conclude returns the record of the whole census, once no measuring job is left.
// Whoever asks first stores it, and tells the textfile and on_finish.
func (s *Submission) Conclude(ctx context.Context, cfg *config.Config) (*evidence.Run, error) {
	if whole := new(evidence.Run); s.read(wholeName, whole) == nil {
		return whole, nil
	}
	// Its ID sorts after those of its parts, which makes it the latest run.
	whole := run.NewRecord(cfg, store.NewID(time.Now()))
	whole.Started, whole.Finished, whole.Notices = s.Started, time.Now().UTC(), slices.Clone(s.Notices)
	var faults error
	var records []*evidence.Run
	for _, job := range s.Jobs {
		record := s.record(job)
		for _, planned := range job.Planned {
			whole.Results = append(whole.Results, s.entry(job, record, planned))
		}
		if record != nil {
			records = append(records, record)
			for _, notice := range record.Notices {
				whole.Notices = add(whole.Notices, notice)
			}
			if record.Verdict != judge.Verdict(record) {
				faults = errors.Join(faults,
					fmt.Errorf("job %s met a fault outside its measurements; read %s", job.ID, s.log(job)))
			}
		}
	}
	judgeTogether(whole, records, store.Results(cfg.Results))
	run.NoteError(whole, faults)
	cfg.SecretsFor(config.Checkpoint{}).Run(whole)
	return whole, errors.Join(store.Results(cfg.Results).SaveRun(whole), s.write(wholeName, whole),
		run.Announce(ctx, cfg, whole))
}

// judgeTogether judges the whole census, of which each job saw only a part.
// It adds what the jobs ran or recalled unasked.
func judgeTogether(whole *evidence.Run, records []*evidence.Run, results store.Results) {
	asked, held := len(whole.Results), map[evidence.JobName]bool{}
	for _, entry := range whole.Results {
		held[entry.JobName()] = true
	}
	// The last job to end knew the most.
	slices.SortFunc(records, func(a, b *evidence.Run) int { return b.Finished.Compare(a.Finished) })
	for _, record := range records {
		whole.Terms = cmp.Or(whole.Terms, record.Terms)
		for _, entry := range record.Entries() {
			if !held[entry.JobName()] {
				held[entry.JobName()], whole.Results = true, append(whole.Results, entry)
			}
		}
	}
	if whole.Terms != nil {
		jobs := make([]judge.Job, len(whole.Results))
		for i, entry := range whole.Results {
			jobs[i].Entry = &whole.Results[i]
			// One that cannot be read stays as its job judged it.
			jobs[i].Result, _ = results.Result(entry.Key, entry.Result)
		}
		judge.Apply(whole, jobs)
		keepReferenceFaults(whole, records[0])
	}
	unasked := slices.Clone(whole.Results[asked:])
	whole.Results = whole.Results[:asked]
	for _, entry := range unasked {
		whole.AddUnasked(entry)
	}
	whole.Verdict = judge.Verdict(whole)
}

// keepReferenceFaults keeps those that the last job found by the stored results of candidates outside the submission.
func keepReferenceFaults(whole, last *evidence.Run) {
	for _, found := range last.Results {
		i := slices.IndexFunc(whole.Results, func(entry evidence.Entry) bool {
			return entry.JobName() == found.JobName()
		})
		if found.Checkpoint == whole.Reference && found.HasFault() && i >= 0 &&
			whole.Results[i].Result == found.Result {
			whole.Results[i].Status, whole.Results[i].Faults = evidence.Failed, found.Faults
		}
	}
}

func (s *Submission) entry(job *Job, record *evidence.Run, planned evidence.JobName) evidence.Entry {
	if record != nil {
		if i := slices.IndexFunc(record.Results, func(entry evidence.Entry) bool {
			return entry.JobName() == planned
		}); i >= 0 {
			return record.Results[i]
		}
	}
	entry := evidence.Entry{
		Stage: planned.Stage, Checkpoint: planned.Checkpoint, Corpus: planned.Corpus, Metrics: evidence.Metrics{},
	}
	if _, err := os.Stat(s.log(job)); err == nil {
		entry.Status, entry.Problem = evidence.Error,
			evidence.Problemf(evidence.CauseOther, "job %s ended without a result", job.ID).
				Then("read %s, then submit again", s.log(job))
	} else {
		entry.Status, entry.Problem = evidence.Skipped, evidence.Problemf(evidence.CauseOther,
			"job %s never started: its input could not be measured, it was cancelled, "+
				"or its node cannot reach the cache", job.ID).
			Then("mend that, then submit again")
	}
	return entry
}

func (s *Submission) log(job *Job) string { return filepath.Join(s.Dir, job.ID+".log") }

// Polls slow down, so that a long census does not load the controller.
const (
	firstPoll, slowestPoll = 250 * time.Millisecond, 30 * time.Second
	// patience is how long the controller may be out of reach, as during a restart.
	patience = 10 * time.Minute
)

// Wait returns once Slurm has none of the jobs left, and prints each change on the way.
func (s *Submission) Wait(ctx context.Context, printer *progress.Printer) error {
	left, shown := s.All(), map[*Job]string{}
	for started, answered := time.Now(), time.Now(); len(left) > 0; {
		select {
		case <-ctx.Done():
			printer.Printf("the jobs go on; to end them, run: %s", s.CancelLine())
			return context.Cause(ctx)
		case <-time.After(min(firstPoll+time.Since(started)/20, slowestPoll)):
		}
		states, err := queue(ctx)
		if err != nil && time.Since(answered) > patience {
			return fmt.Errorf("%w; the jobs go on, and `census compare` shows what they have measured", err)
		} else if err != nil {
			continue
		}
		answered = time.Now()
		left = slices.DeleteFunc(left, func(job *Job) bool {
			state, queued := states[job.ID]
			if !queued {
				state = s.outcome(job)
			}
			if state != shown[job] && state != "" && job != s.Gather {
				printer.Printf("%s: %s (job %s)", job.Title, state, job.ID)
			}
			shown[job] = state
			return !queued
		})
	}
	return nil
}

// queue lists this user's unfinished jobs, each with what is worth saying of it.
func queue(ctx context.Context) (map[string]string, error) {
	output, err := call(ctx, "squeue", "--me", "--all", "--noheader", "--format=%i|%T|%R")
	states := map[string]string{}
	for line := range strings.Lines(output) {
		id, rest, _ := strings.Cut(strings.TrimSpace(line), "|")
		switch state, where, _ := strings.Cut(rest, "|"); {
		case state == "RUNNING":
			states[id] = "running on " + where
		case state == "PENDING" &&
			!slices.Contains([]string{"(None)", "(Dependency)", "(Priority)", "(Resources)"}, where):
			states[id] = "pending " + where // such as a time limit that the partition will never grant
		default:
			states[id] = ""
		}
	}
	return states, err
}

func (s *Submission) outcome(job *Job) string {
	var outcomes []string
	record := s.record(job)
	for _, planned := range job.Planned {
		entry := s.entry(job, record, planned)
		outcomes = append(outcomes, string(entry.Status))
		if entry.Reused {
			outcomes[len(outcomes)-1] += ", reused"
		}
	}
	return strings.Join(outcomes, "; ")
}
