// Package served plans the stages that only talk to a server.
package served

import (
	"errors"

	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/stage"
)

// Jobs gives each checkpoint whose engine serves the job that describe makes for its target. The jobs are
// part of a whole census where the config lists their stage, or where their Selectors say so.
func Jobs(
	request stage.Request, section string, describe func(*stage.Target, engine.Server) stage.Job,
) ([]*stage.Job, error) {
	_, listed := request.Config.Stages[section]
	var jobs []*stage.Job
	for _, checkpoint := range request.Config.Checkpoints {
		target := request.Target(checkpoint)
		server, serves := target.Engine.(engine.Server)
		if !serves {
			continue
		}
		job := describe(target, server)
		job.Stage, job.Checkpoint, job.Needs = evidence.Stage(section), checkpoint, stage.NeedsServer
		job.Selectors = append([]string{section}, job.Selectors...)
		job.Protocol = job.Protocol.With(chat.Protocol(server))
		if listed {
			job.Selectors = append(job.Selectors, stage.All)
		}
		jobs = append(jobs, &job)
	}
	if len(jobs) == 0 {
		return nil, errors.New("this engine cannot serve a model")
	}
	return jobs, nil
}
