package run

import (
	"context"
	"errors"
	"slices"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/stage"
)

// conclude judges the run's jobs together with what is stored for the config's other jobs, and completes the record.
// A stored failure thus holds in a narrower run, and a gate counts as measured if an earlier run measured it.
func (l *ledger) conclude(ctx context.Context) *evidence.Run {
	l.jobs = filter(l.jobs, (*job).isCalledFor)
	for _, j := range l.jobs {
		if j.state != finished {
			l.skip(j, asProblem(ctx, errors.New("the census ended before this job started")))
		}
	}
	record, recalled := l.record, l.recall(ctx)
	record.Terms = l.terms()
	var judged []judge.Job
	for _, j := range slices.Concat(l.jobs, recalled) {
		judged = append(judged, j.judged())
	}
	judge.Apply(record, judged)

	inRun := map[string]bool{l.Config.Reference: true}
	for _, j := range l.jobs {
		inRun[j.Checkpoint.Name] = true
		if !j.Implied {
			record.Results = append(record.Results, j.entry)
		}
	}
	for _, j := range l.jobs {
		if j.Implied && j.entry.Status != evidence.Skipped { // the verdict says what a skipped one leaves unknown
			record.AddUnasked(j.entry)
		}
	}
	for _, j := range recalled {
		if inRun[j.Checkpoint.Name] &&
			j.bearsOnVerdict(j.Checkpoint.Name == l.Config.Reference && len(inRun) > 1 && !j.PerHost) {
			record.AddUnasked(j.entry)
		}
	}
	record.Verdict = judge.Verdict(record)
	record.Finished, record.Interrupted = time.Now().UTC(), ctx.Err() != nil
	return record
}

// bearsOnVerdict says whether a recalled result belongs in the record.
func (j *job) bearsOnVerdict(candidatesWereComparedWithIt bool) bool {
	if j.entry.Status != evidence.OK {
		return j.entry.Status == evidence.Failed
	}
	hasJudgement := len(j.entry.Gates)+len(j.entry.Faults) > 0 || j.entry.NotJudged != ""
	return candidatesWereComparedWithIt || hasJudgement && !j.expired
}

// recall finds the stored results of the jobs that are not part of the run. It measures and hashes nothing.
// A run that loads no model is about files alone, and recalls nothing else.
func (l *ledger) recall(ctx context.Context) (recalled []*job) {
	if ctx.Err() != nil {
		return nil
	}
	loadsModel, used := l.LoadsModel(), l.usedRuntimes()
	for _, checkpoint := range l.Config.Checkpoints {
		if l.inputs.checkpoints[checkpoint.Name] == nil {
			l.inputs.checkpoints[checkpoint.Name] = l.inputs.locateCached(ctx, checkpoint)
		}
	}
	for _, corpus := range l.Config.Corpora {
		if l.inputs.corpora[corpus.Name] == nil && loadsModel {
			l.inputs.corpora[corpus.Name] = l.inputs.readCachedCorpus(corpus)
		}
	}
	for _, j := range l.unchosen {
		needsUnusedRuntime := j.StartsProcess() && !slices.Contains(used, j.Target.Runtime)
		beyondFiles := j.Needs >= stage.NeedsGPU || j.Corpus != nil
		if beyondFiles && !loadsModel || needsUnusedRuntime || !l.inputs.isHashed(j.Job) {
			continue
		}
		if j.StartsProcess() {
			l.images.resolve(ctx, j.Job, nil)
		}
		if l.obstacle(j) != nil {
			continue
		}
		if j.result == nil && (j.input == nil || j.input.result != nil || j.InputOptional) {
			j.result, j.device = l.newestOfAnyAge(j)
		}
		if j.result == nil {
			continue
		}
		j.expired = l.termsOfReuse(j).objectionTo(l.examine(j, j.device, j.result, l.identify(j, j.device))) != nil
		l.enter(j, j.result, true)
		recalled = append(recalled, j)
	}
	return recalled
}

// newestOfAnyAge is a job's newest result that is no error. A partial one may hold a failure, so it will do.
func (l *ledger) newestOfAnyAge(j *job) (*evidence.Result, *device) {
	if len(l.filesOf(j).identity) == 0 {
		return nil, nil
	}
	for _, on := range l.devices.choicesFor(j) {
		key := l.identify(j, on).Key
		result, err := l.archive.newest(key, complete(j.Job))
		if err != nil {
			result, err = l.archive.newest(key, func(*evidence.Result) error { return nil })
		}
		if err == nil {
			return result, on
		}
	}
	return nil, nil
}
