package run

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"census/harness/display/progress"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/machine/systemd"
	"census/harness/runtime"
)

// Recover puts right what a killed census left behind. The cache may be empty, if it is not known.
func Recover(ctx context.Context, printer *progress.Printer, runtimes runtime.Set, cache store.Cache) error {
	defer runtimes.Close()
	return recoverHost(ctx, printer, runtimes, slices.Collect(maps.Values(runtimes)), cache)
}

// recoverHost goes in the order that a serving unit needs: processes, then GPU memory, then the units.
// A runtime that the run does not use is started only if there are signs of a killed run.
func recoverHost(
	ctx context.Context, printer *progress.Printer, all runtime.Set, used []runtime.Runtime, cache store.Cache,
) error {
	paused, err := systemd.Abandoned()
	var scratch []string
	if cache != "" {
		scratch = cache.AbandonedScratch()
	}
	if len(paused)+len(scratch) > 0 {
		used = slices.Collect(maps.Values(all))
	}
	removed := false
	for _, local := range used {
		found, removeErr := removeAbandoned(ctx, printer, local)
		removed, err = removed || found, errors.Join(err, removeErr)
	}
	// A process that ended with its census is not there to be found, but its memory may still be on the way back.
	if removed || len(paused) > 0 {
		err = errors.Join(err, machine.AwaitRelease(ctx))
	}
	for _, units := range paused {
		printer.Printf("starting %s, which a killed census left stopped", strings.Join(units.Units(), ", "))
		err = errors.Join(err, units.Resume(ctx))
	}
	for _, dir := range scratch {
		err = errors.Join(err, store.RemoveScratch(dir))
	}
	return err
}

func removeAbandoned(ctx context.Context, printer *progress.Printer, local runtime.Runtime) (removed bool, _ error) {
	if absent := local.Connect(ctx) != nil; absent {
		return false, nil // whoever needs the runtime reports that, and without it there are no processes
	}
	found, err := abandoned(ctx, local)
	if len(found) == 0 {
		return false, err
	}
	for _, process := range found {
		err = errors.Join(err, local.Remove(ctx, process.ID))
	}
	printer.Printf("removed %d %s that a killed census left behind", len(found), found[0].Kind)
	return true, err
}

// abandoned lists the processes whose census is dead.
func abandoned(ctx context.Context, local runtime.Runtime) ([]runtime.Owned, error) {
	owned, err := local.Owned(ctx)
	return filter(owned, func(process runtime.Owned) bool { return store.Abandoned(process.Owner) }), err
}
