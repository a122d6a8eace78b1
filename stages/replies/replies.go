// Package replies asks whether a checkpoint's replies end. Generated retrieval shows that too, so this stage
// runs unasked only beside scored retrieval, and on an engine whose own battery continues raw text.
package replies

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/stage"
	"census/stages/internal/haystack"
	"census/stages/internal/served"
)

const (
	section = "replies"
	// version is raised by hand whenever the questions change.
	version   = "1"
	checkName = "replies end"
	// maxTokens leaves room for a model that thinks first.
	maxTokens, promptTokens = 4096, 256
)

// Settings is stages.replies.
type Settings struct {
	config.Limits `yaml:",inline"`
}

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan}

func plan(request stage.Request) ([]*stage.Job, error) {
	var settings Settings
	listed := request.Config.Settings(section, &settings)
	jobs, err := served.Jobs(request, section, func(target *stage.Target, server engine.Server) stage.Job {
		_, ownBattery := target.Engine.(engine.Retriever)
		job := stage.Job{
			Limits:   settings.Limits,
			Protocol: evidence.Fields{section: version},
			Context:  promptTokens + maxTokens,
		}
		if ownBattery && !listed && len(request.Config.Checkpoints) > 1 {
			job.Selectors = []string{stage.All}
		}
		job.Measure = func(ctx context.Context, m *stage.Measurement) error { return measure(ctx, server, m, listed) }
		return job
	})
	for _, job := range jobs {
		job.Selectors = slices.Concat(job.Selectors, selectorsOfScored(request, job.Checkpoint.Name))
	}
	return jobs, err
}

// selectorsOfScored gives the selectors of a checkpoint's scored retrieval, which generates no reply of its own.
func selectorsOfScored(request stage.Request, checkpoint string) []string {
	for _, job := range request.Planned {
		_, ownBattery := request.Target(job.Checkpoint).Engine.(engine.Retriever)
		if job.Stage == evidence.StageNiah && job.Checkpoint.Name == checkpoint && job.Needs != stage.NeedsServer &&
			!ownBattery {
			return job.Selectors
		}
	}
	return nil
}

// measure lets a server that cannot be reached go with a warning, unless the config asks for this stage.
// Nothing else in a whole census needs that server, or a network for its port.
func measure(ctx context.Context, server engine.Server, m *stage.Measurement, required bool) error {
	client, err := chat.Open(ctx, m.Session, server, engine.ServeRequest{Spare: promptTokens + maxTokens})
	if err != nil && (required || ctx.Err() != nil || errors.Is(err, engine.ErrDryRun)) {
		return err
	} else if err != nil {
		m.Result.Checks = []evidence.Check{
			{Name: checkName, Outcome: evidence.Unchecked, Detail: "the server did not start: " + err.Error()},
		}
		return nil
	}
	budget := maxTokens
	if client.Context > 0 {
		budget = min(budget, client.Context-promptTokens)
	}
	asker := haystack.Asker{Client: client}
	for i := range haystack.FewReplies {
		client.Step("asking", i, haystack.FewReplies)
		h := haystack.New("", uint64(i), 0)
		if _, err := asker.Ask(ctx, h, h.Needles[0], budget); err != nil {
			return err
		}
	}
	check := evidence.Check{Name: checkName, Outcome: evidence.Pass}
	if asker.Replies.Endless > 0 {
		check.Outcome, check.Detail = evidence.Warning, fmt.Sprintf("%d of %d ran on", asker.Replies.Endless,
			asker.Replies.Asked)
	}
	m.Result.Checks, m.Result.Replies = []evidence.Check{check}, &asker.Replies
	return nil
}
