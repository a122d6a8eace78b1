package run

import (
	"cmp"
	"context"
	"errors"
	"time"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/runtime"
	"census/harness/stage"
)

// images turns each name into one image for a whole run, however its tag moves meanwhile.
type images map[imageKey]image

// imageKey has the engine since, on the host, two engines find different programs in one folder.
type imageKey struct{ engine, name string }

// ofTarget is the image in a job's protocol, and of is the one that its processes run.
func (known images) ofTarget(job *stage.Job) image {
	return known[imageKey{job.Target.Name, job.Target.Image}]
}
func (known images) of(job *stage.Job) image { return known[imageKey{job.Target.Name, imageName(job)}] }

type image struct {
	runtime.Image
	err error
}

// imageName is the image that the job's processes run.
func imageName(job *stage.Job) string { return cmp.Or(job.Checkpoint.Build(), job.Target.Image) }

// resolve finds the images in a job's key. Without a printer it pulls none.
func (known images) resolve(ctx context.Context, job *stage.Job, printer *progress.Printer) {
	for _, name := range []string{job.Target.Image, imageName(job)} {
		key := imageKey{job.Target.Name, name}
		if _, done := known[key]; !done {
			found, err := findImage(ctx, job.Target, name, printer)
			known[key] = image{found, err}
		}
	}
}

func findImage(
	ctx context.Context, target *stage.Target, name string, printer *progress.Printer,
) (runtime.Image, error) {
	found, err := target.Runtime.Identify(ctx, name, target.Parts)
	if printer == nil || !errors.Is(err, runtime.ErrNoImage) {
		return found, err
	}
	printer.Printf("pulling %s", name)
	bar := printer.Start("pull")
	defer bar.Done()
	if err := target.Runtime.Pull(ctx, name, downloading(bar)); err != nil {
		return runtime.Image{}, err
	}
	return target.Runtime.Identify(ctx, name, target.Parts)
}

// launcher completes an engine's description of a process, and starts it.
type launcher struct {
	runtime runtime.Runtime
	image   runtime.Image
	// gpu is empty for a job that does not load the model.
	gpu        config.GPU
	device     *int
	owner      string
	stopWithin time.Duration
}

func (l launcher) complete(spec runtime.Spec, scratch string) runtime.Spec {
	spec.Image, spec.GPU, spec.Device = l.image.ID, l.gpu, l.device
	spec.Owner, spec.Scratch = l.owner, scratch
	if l.stopWithin > 0 {
		spec.StopTimeout = min(cmp.Or(spec.StopTimeout, l.stopWithin), l.stopWithin)
	}
	return spec
}

// newSession gives a session whose processes are noted by the recorder.
func (l launcher) newSession(found *checkpointFiles, scratch string, recorder *recorder) *engine.Session {
	session := &engine.Session{Checkpoint: found.checkpoint, Image: l.image, Scratch: scratch, Recorder: recorder}
	for _, file := range found.files {
		session.Files = append(session.Files, resolved(file))
	}
	if l.runtime == nil {
		return session
	}
	session.Root = l.runtime.Root(scratch)
	session.Launch = func(ctx context.Context, spec runtime.Spec) (runtime.Process, error) {
		process, err := l.runtime.Start(ctx, l.complete(spec, scratch))
		if err != nil {
			return nil, err
		}
		return recordedProcess{process, recorder.started(process.Record())}, nil
	}
	return session
}

// recordedProcess tells its recorder when it has been removed.
type recordedProcess struct {
	runtime.Process
	removed func()
}

func (p recordedProcess) Remove() error {
	defer p.removed()
	return p.Process.Remove()
}

// WithSession lets a command use the config's engine on one file, without a GPU. It stores nothing.
func WithSession(
	ctx context.Context, cfg *config.Config, catalog stage.Catalog, printer *progress.Printer,
	checkpoint config.Checkpoint, use func(*engine.Session) error,
) error {
	cache := store.Cache(cfg.Cache)
	runtimes := catalog.NewRuntimes(cache)
	defer runtimes.Close()
	target := catalog.Targets(cfg, runtimes)(checkpoint)
	// The next run reports what is left.
	_ = recoverHost(ctx, printer, runtimes, []runtime.Runtime{target.Runtime}, cache)
	image, err := findImage(ctx, target, target.Image, printer)
	if err != nil {
		return err
	}
	scratch, err := cache.NewScratch(store.NewID(time.Now()))
	if err != nil {
		return err
	}
	found := &checkpointFiles{
		checkpoint: checkpoint, files: []model.File{{Role: evidence.RoleWeights, Path: string(checkpoint.Path)}},
	}
	session := launcher{runtime: target.Runtime, image: image, owner: scratch.Dir}.newSession(found, scratch.Dir,
		newRecorder())
	return errors.Join(use(session), scratch.Close())
}
