package run

import (
	"census/harness/stage"
)

// removeTriggersOfNamedJobs lets a job that was asked for by name run whatever comes of the others.
func (p *Plan) removeTriggersOfNamedJobs() {
	named := filter(p.Options.Selectors, func(selector string) bool { return selector != stage.All })
	for _, job := range p.Jobs {
		if stage.Overlap(job.Selectors, named) {
			job.Trigger = nil
		}
	}
}

// isCalledFor is false for a job whose trigger has not come about. If it never does, the job leaves no entry.
func (j *job) isCalledFor() bool {
	return j.trigger == nil || j.state != waiting || j.trigger.state == finished && j.Trigger.When(j.trigger.entry)
}
