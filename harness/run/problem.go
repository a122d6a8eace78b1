package run

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"census/harness/evidence"
)

// asProblem gives any error a cause. ctx is the whole run's: once it ends, nothing else is to blame.
func asProblem(ctx context.Context, err error) *evidence.Problem {
	if ctx.Err() != nil {
		return evidence.Problemf(evidence.CauseInterrupted, "interrupted").
			Then("run the same command again; finished results are reused")
	}
	return problemOf(err)
}

func problemOf(err error) *evidence.Problem {
	if known, ok := errors.AsType[*evidence.Problem](err); ok {
		problem := *known
		// Keep the steps that wrapped it.
		if prefix, wrapped := strings.CutSuffix(err.Error(), known.Error()); wrapped {
			problem.Message = prefix + problem.Message
		}
		return &problem
	}
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return evidence.Problemf(evidence.CauseDiskFull, "%v", err).
			Then("free some space, for example with `census gc`")
	case errors.Is(err, fs.ErrPermission):
		return evidence.Problemf(evidence.CausePermission, "%v", err).
			Then("give this user access, or run as the file's owner")
	}
	return evidence.Problemf(evidence.CauseOther, "%v", err)
}
