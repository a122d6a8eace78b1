// Package doctor checks that a host can run a census, and says how to mend one that cannot.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"census/harness/config"
	"census/harness/display"
	"census/harness/machine"
	"census/harness/machine/systemd"
	"census/harness/runtime"
	"census/harness/runtime/podman"
)

// Input is what a census is about to need.
type Input struct {
	Config *config.Config
	// Runtime is nil where the census starts no process.
	Runtime runtime.Runtime
	// Parts is the engine's answer to the host runtime.
	Parts runtime.Parts
	// Remote is set where the models are served by another program, so that this host's GPUs do not matter.
	Remote bool
	// Files must be readable.
	Files []string
	// Disk is the bytes about to be written under each folder, which need not exist yet.
	Disk map[string]int64
	// Leftovers counts the containers that a killed census left behind.
	Leftovers int
	// TrialOwner is the owner of Thorough's trial container. Without it none is started.
	TrialOwner string
	// Root is host.This unless a test has laid out another.
	Root machine.Root
}

// examination is one pass of the checks.
type examination struct {
	Input
	Findings
	info func() (runtime.Info, error)
}

// Check makes the checks that are cheap enough to come before every census. It starts no container.
func Check(ctx context.Context, in Input) Findings {
	e := examine(ctx, in)
	e.checkHost(ctx)
	return e.Findings
}

// Thorough is Check, with podman itself, the images and a trial container.
func Thorough(ctx context.Context, in Input) Findings {
	e := examine(ctx, in)
	if e.Runtime != nil && e.native() {
		e.checkPrograms(ctx)
		e.checkHost(ctx)
		return e.Findings
	}
	if e.Runtime != nil {
		e.describePodman()
	}
	e.checkHost(ctx)
	if e.Runtime != nil && in.Config.Image != "" {
		e.checkImages(ctx)
	}
	return e.Findings
}

// examine drops a runtime that does not work, once that is among the findings.
func examine(ctx context.Context, in Input) *examination {
	in.Root = cmp.Or(in.Root, machine.This)
	e := &examination{
		Input: in, info: sync.OnceValues(func() (runtime.Info, error) { return in.Runtime.Describe(ctx) }),
	}
	if in.Runtime == nil {
		return e
	}
	if err := in.Runtime.Connect(ctx); err != nil {
		e.failWith("podman", err)
		e.Runtime = nil
	}
	return e
}

func (e *examination) checkHost(ctx context.Context) {
	if !e.Remote {
		e.checkGPUs()
	}
	if !e.Remote && !e.native() {
		e.checkSELinux()
	}
	if len(e.Config.StopUnits) > 0 {
		if err := systemd.CheckUnits(ctx, e.Config.StopUnits); err != nil {
			e.failWith("units", err)
		} else {
			e.pass("units", "systemd knows %s", strings.Join(e.Config.StopUnits, ", "))
		}
	}
	e.checkFiles()
	e.checkDisk()
}

func (e *examination) describePodman() {
	info, err := e.info()
	if err != nil {
		e.failWith("podman", err)
		return
	}
	mode := "as root"
	if info.Rootless {
		mode = "rootless"
	}
	if !podman.OwnService() {
		mode += ", at CONTAINER_HOST, whose groups and limits apply"
	}
	e.pass("podman", "%s with %s, %s", e.Runtime.Version(), info.OCIRuntime, mode)
	if e.Leftovers > 0 {
		e.warn("podman", "`census recover`, or leave it to the next run", "a killed census left %d container(s) behind",
			e.Leftovers)
	}
}

func (e *examination) enforcing() bool { return e.Root.Read("sys/fs/selinux/enforce") == "1" }

// checkSELinux has nothing to predict. What a policy still denies shows in the trial container.
func (e *examination) checkSELinux() {
	if e.enforcing() {
		e.pass("SELinux", "enforcing; containers run without label separation, so no file is relabelled")
	} else {
		e.pass("SELinux", "not enforcing")
	}
}

func (e *examination) checkImages(ctx context.Context) {
	names := []string{e.Config.Image}
	for _, checkpoint := range e.Config.Checkpoints {
		if checkpoint.Image != "" && !slices.Contains(names, checkpoint.Image) {
			names = append(names, checkpoint.Image)
		}
	}
	for i, name := range names {
		switch image, err := e.Runtime.Identify(ctx, name, nil); {
		case errors.Is(err, runtime.ErrNoImage):
			e.warn("image", "`"+display.Shell("podman", "pull", name)+"`, or leave it to the first run",
				"%s is not on this host", name)
		case err != nil:
			e.failWith("image", err)
		default:
			e.pass("image", "%s is %.19s", name, image.Digest)
			if i == 0 && e.TrialOwner != "" && e.Err() == nil {
				e.tryContainer(ctx, image)
			}
		}
	}
}
