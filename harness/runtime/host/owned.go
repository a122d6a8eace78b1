package host

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/runtime"
)

// These variables do what a container's label does. A process that merely has a reused PID lacks them.
const (
	ownerVariable = "CENSUS_OWNER"
	idVariable    = "CENSUS_PROCESS"
	rootVariable  = "CENSUS_ROOT"
)

func (p *process) marks() evidence.Fields {
	// Without the last, a Python server that renames itself would write over the others.
	return evidence.Fields{ownerVariable: p.spec.Owner, idVariable: p.id, rootVariable: p.link, "SPT_NOENV": "1"}
}

// variableOf is "" for a process that has ended, or is another user's.
func variableOf(pid int, name string) string {
	for assignment := range strings.SplitSeq(environOf(pid), "\x00") {
		if value, found := strings.CutPrefix(assignment, name+"="); found {
			return value
		}
	}
	return ""
}

// Owned lists the processes of dead censuses that this user may look into. One ID covers a process and its descendants.
func (*Runtime) Owned(context.Context) (owned []runtime.Owned, _ error) {
	for _, pid := range allPIDs() {
		owner := variableOf(pid, ownerVariable)
		if owner == "" || !store.Abandoned(asSeenBy(pid, owner)) {
			continue
		}
		// The ID is read last. The owner's lock cannot be found through a process that has ended meanwhile,
		// and such a process must not get a living census taken for a dead one.
		id := variableOf(pid, idVariable)
		if id != "" && !slices.ContainsFunc(owned, func(other runtime.Owned) bool { return other.ID == id }) {
			owned = append(owned, runtime.Owned{ID: id, Owner: asSeenBy(pid, owner), Kind: "process(es)"})
		}
	}
	return owned, nil
}

// Remove gives the processes with an ID the usual time to end.
func (*Runtime) Remove(ctx context.Context, id string) error {
	signalAll(id, syscall.SIGTERM)
	if outlasts(ctx, id, 0) && ctx.Err() == nil {
		return killAll(ctx, id)
	}
	return context.Cause(ctx)
}

// killAll returns once no process has the ID.
func killAll(ctx context.Context, id string) error {
	if outlasts(ctx, id, syscall.SIGKILL) && ctx.Err() == nil {
		return errors.New(
			"a process of a killed census does not end, even by SIGKILL; it may be stuck in the GPU's driver")
	}
	return context.Cause(ctx)
}

// outlasts keeps signalling the processes with an ID, and reports whether any is left after the usual grace.
func outlasts(ctx context.Context, id string, signal syscall.Signal) bool {
	for started := time.Now(); signalAll(id, signal) > 0; time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil || time.Since(started) > defaultGrace {
			return true
		}
	}
	return false
}

// signalAll returns how many processes have the ID.
func signalAll(id string, signal syscall.Signal) (count int) {
	for _, pid := range allPIDs() {
		if variableOf(pid, idVariable) != id {
			continue
		}
		// On Linux the handle stays with this very process, so a second look rules out a PID that was reused meanwhile.
		handle, _ := os.FindProcess(pid) // it never fails on Unix
		if variableOf(pid, idVariable) == id && handle.Signal(signal) == nil {
			count++
		}
		_ = handle.Release()
	}
	return count
}
