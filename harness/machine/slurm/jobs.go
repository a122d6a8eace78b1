package slurm

import (
	"slices"

	"census/harness/evidence"
	"census/harness/run"
	"census/harness/stage"
)

// Job is one Slurm job.
type Job struct {
	// ID is Slurm's, once the job is submitted.
	ID    string `json:"id"`
	Title string `json:"title"`
	// Tasks are the measurements that the job owes.
	Planned []evidence.JobName `json:"tasks"`

	words, corpora []string
	gpu            bool
	// feeds is the stage whose result other jobs cannot do without.
	feeds evidence.Stage
	// needs must have been measured. follows must only have ended.
	needs, follows []*Job
}

// split makes a job of each set of tasks that one command line selects, with parents
// before their children. A checkpoint's server tasks stay together and share a model load.
func split(plan *run.Plan) []*Job {
	type selection struct{ word, checkpoint, corpus string }
	var jobs []*Job
	bySelection, byPlanned := map[selection]*Job{}, map[*stage.Job]*Job{}
	checks := map[string][]*Job{}
	for _, planned := range plan.Jobs {
		if planned.Implied { // each job runs those that it needs
			continue
		}
		if planned.Trigger != nil { // Slurm would run it whatever came of the other job
			continue
		}
		name, word := planned.Name(), wordOf(planned)
		key := selection{word, name.Checkpoint, name.Corpus}
		if planned.Needs == stage.NeedsServer {
			key = selection{checkpoint: name.Checkpoint}
		}
		job := bySelection[key]
		// Scored retrieval's word selects stage replies too, which must then not have a second job.
		for other, earlier := range bySelection {
			if planned.Needs == stage.NeedsServer && other.checkpoint == name.Checkpoint &&
				slices.Contains(planned.Selectors, other.word) {
				job = earlier
			}
		}
		if job == nil {
			job = &Job{Title: plan.Title(planned), gpu: planned.Needs >= stage.NeedsGPU}
			bySelection[key], jobs = job, append(jobs, job)
			if job.gpu {
				// Its checks and the reference's hash the files, which no GPU should wait for.
				// Their verdict blocks nothing.
				for _, check := range slices.Concat(checks[name.Checkpoint], checks[plan.Config.Reference]) {
					job.follows = add(job.follows, check)
				}
			} else {
				checks[name.Checkpoint] = append(checks[name.Checkpoint], job)
			}
		} else {
			job.Title += ", " + string(planned.Stage)
		}
		byPlanned[planned], job.Planned, job.words = job, append(job.Planned, name), add(job.words, word)
		if name.Corpus != "" {
			job.corpora = add(job.corpora, name.Corpus)
		}
		switch parent := byPlanned[planned.Input]; {
		case parent == nil || parent == job:
		case planned.InputOptional:
			job.follows = add(job.follows, parent)
		default:
			job.needs, parent.feeds = add(job.needs, parent), planned.Input.Stage
		}
	}
	return jobs
}

// wordOf is the argument of `census run` that, with the checkpoint and corpus, selects least besides the task.
func wordOf(planned *stage.Job) string {
	if slices.Contains(planned.Selectors, string(planned.Stage)) {
		return string(planned.Stage)
	}
	return planned.Selectors[len(planned.Selectors)-1]
}

func add[T comparable](set []T, member T) []T {
	if slices.Contains(set, member) {
		return set
	}
	return append(set, member)
}
