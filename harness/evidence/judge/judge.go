package judge

import (
	"fmt"
	"slices"
	"strings"

	"census/harness/evidence"
)

// Job is a run's entry with its stored result, which is nil where there is none to read.
type Job struct {
	*evidence.Entry
	Result *evidence.Result
}

// Apply judges the jobs of one config together, under the run's terms. It replaces any earlier judgement,
// so a run, a Slurm census's many runs and a table of the latest results all reach the same one.
func Apply(run *evidence.Run, jobs []Job) {
	var references, candidates []Job
	for _, job := range jobs {
		if job.Result == nil || job.Status != evidence.OK && job.Status != evidence.Failed {
			continue
		}
		job.Gates, job.Faults, job.Remarks, job.NotJudged = nil, nil, nil, ""
		if job.Checkpoint == run.Reference {
			references = append(references, job)
		} else {
			candidates = append(candidates, job)
		}
	}
	vocabulary := vocabularyOf(references)

	for _, job := range references {
		job.checkReferenceWeights(candidates)
		job.checkReferencePerplexity(vocabulary, candidates)
		job.remarkOnReferenceReplies()
		job.Gates = Gates(run.Terms.Gates, job.Result, job.Metrics)
		job.conclude(run.Terms)
	}
	referenceFailed := slices.ContainsFunc(jobs, func(job Job) bool {
		isYardstick := slices.Contains([]evidence.Stage{
			evidence.StageVerify, evidence.StageSettings, evidence.StageRef,
		}, job.Stage)
		return job.Checkpoint == run.Reference && isYardstick && job.Status == evidence.Failed
	})

	for _, job := range candidates {
		reference := counterpart(job, references)
		job.checkWeights(reference)
		if referenceFailed {
			job.NotJudged = "the reference failed"
		} else {
			job.checkSettings()
			job.checkPerplexity(vocabulary, reference)
			job.checkBehaviour(reference, run.Terms)
			job.Gates = Gates(run.Terms.Gates, job.Result, job.Metrics)
			job.remarkOnDistance(candidates)
		}
		job.remarkOnSameFiles(reference)
		job.conclude(run.Terms)
	}
}

// counterpart finds the reference's result of the same measurement, or nil.
func counterpart(job Job, references []Job) *evidence.Result {
	for _, reference := range references {
		if scoredAgainst(job.Result, reference.Result) ||
			job.Stage == reference.Stage && sameProtocol(job.Result, reference.Result) {
			return reference.Result
		}
	}
	return nil
}

func scoredAgainst(candidate, reference *evidence.Result) bool {
	return reference.Scoring != nil && reference.Scoring.Dump != "" &&
		candidate.Protocol[evidence.FieldDump] == string(reference.Scoring.Dump)
}

func sameProtocol(a, b *evidence.Result) bool {
	apart := a.Subject.HasOwnTarget() || b.Subject.HasOwnTarget()
	return !slices.ContainsFunc(a.Protocol.Changes(b.Protocol), func(c evidence.Change) bool {
		return c.Field != evidence.FieldInput && (!apart || !evidence.IsTargetField(c.Field))
	})
}

func (j Job) fault(name, next, format string, args ...any) {
	j.Faults = append(j.Faults, evidence.Fault{Name: name, Message: fmt.Sprintf(format, args...), Next: next})
}

func (j Job) remark(format string, args ...any) {
	j.Remarks = append(j.Remarks, fmt.Sprintf(format, args...))
}

// conclude applies the checkpoint's `accept`, and sets the entry's status.
func (j Job) conclude(terms *evidence.Terms) {
	listing, _ := terms.Listing(j.Checkpoint)
	for i, fault := range j.Faults {
		j.Faults[i].Accepted = accepts(listing, fault.Name)
	}
	failed := j.Problem != nil || j.HasFault() || j.Drift != nil && j.Drift.Outcome == evidence.Fail
	j.Status = evidence.OK
	if failed || slices.ContainsFunc(j.Gates, func(gate evidence.Gate) bool { return gate.Outcome == evidence.Fail }) {
		j.Status = evidence.Failed
	}
}

func accepts(listing evidence.Listing, fault string) bool {
	return slices.ContainsFunc(listing.Accept, func(name string) bool { return strings.EqualFold(name, fault) })
}
