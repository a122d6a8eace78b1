package run

import (
	"context"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/stage"
)

// NeededDumps returns a test for whether a stored result could still answer one of the config's jobs that
// write a dump. Whatever cannot be told on this host, such as another node's GPU, a file not hashed yet or
// a text that is not there, counts as a match. The error is as NewPlan's.
func NeededDumps(ctx context.Context, cfg *config.Config, catalog stage.Catalog) (func(*evidence.Result) bool, error) {
	plan, _, err := newPlan(ctx, cfg, catalog, Options{}, func(job *stage.Job) bool { return job.DumpBytes != nil })
	if err != nil {
		return nil, err
	}
	if cfg.Err() != nil {
		return nil, UsageError{cfg.Err()}
	}
	r := plan.survey(ctx)
	defer r.close()
	var wanted []*evidence.Result
	for _, j := range r.jobs {
		wanted = append(wanted, r.identify(j, r.devices.gpus[0]))
	}
	return func(stored *evidence.Result) bool {
		return slices.ContainsFunc(wanted, func(w *evidence.Result) bool {
			return w.Stage == stored.Stage && couldBe(w, stored)
		})
	}, nil
}

func couldBe(wanted, stored *evidence.Result) bool {
	return !slices.ContainsFunc(changesBetween(stored, wanted), func(change evidence.Change) bool {
		return change.Field != evidence.FieldGPUModel &&
			(change.To != "" || strings.HasPrefix(change.Field, evidence.KnobPrefix))
	})
}
