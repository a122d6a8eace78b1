package slurm

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/run"
	"census/harness/stage"
)

// RunJob carries out this job's part of the census, on the node that Slurm chose, and leaves its record for Conclude.
func (s *Submission) RunJob(
	ctx context.Context, cfg *config.Config, catalog stage.Catalog, options run.Options, printer *progress.Printer,
) (*evidence.Run, error) {
	// The login session's folder comes along in the environment, and podman fails where it does not exist.
	if _, err := os.Stat(os.Getenv("XDG_RUNTIME_DIR")); err != nil {
		_ = os.Unsetenv("XDG_RUNTIME_DIR")
	}
	// After scancel, the container must be gone before census is killed, or it keeps a GPU that is
	// by then another job's.
	options.Fresh, options.Quick, options.StopWithin = s.Fresh, s.Quick, max(s.KillWait/2, time.Second)
	plan, err := run.NewPlan(ctx, cfg, catalog, options)
	if err != nil {
		return nil, err
	}
	if plan.LoadsModel() && cfg.GPU != config.NoGPU && len(machine.AssignedDevices()) == 0 {
		return nil, errors.New("slurm named no GPU for this job, and census will not take one that may be another's; " +
			"check --gres, and that gres.conf lists each GPU's File")
	}
	whole, err := plan.Run(ctx, printer)
	return whole, errors.Join(err, s.write(os.Getenv("SLURM_JOB_ID")+".json", whole))
}

// Measured reports whether a run has a result of this stage to build on.
// One that only missed a gate, or drifted, will do.
func Measured(whole *evidence.Run, stage evidence.Stage) bool {
	return slices.ContainsFunc(whole.Results, func(entry evidence.Entry) bool {
		return entry.Stage == stage && len(entry.Metrics) > 0
	})
}
