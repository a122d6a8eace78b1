package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/source"
	"census/harness/stage"
)

// job is a planned job and what has become of it.
type job struct {
	*stage.Job
	input *job
	// trigger is the job of Job.Trigger.
	trigger *job
	state   state
	// reason says why no stored result will do.
	reason string
	result *evidence.Result
	device *device
	entry  evidence.Entry
	// expired marks a recalled result that is too old to be reused.
	expired bool
}

type state int

const (
	waiting  state = iota // for its files or its input
	runnable              // nothing stored answers it
	running
	finished
)

func (j *job) inputResult() *evidence.Result {
	if j.input == nil {
		return nil
	}
	return j.input.result
}

// resolver works out each job's key on this host, and what is stored under it. It measures nothing.
// Only one goroutine may use it.
type resolver struct {
	*Plan
	jobs []*job
	// unchosen are the config's other jobs, of which only stored results are looked for.
	unchosen []*job
	devices  devices
	images   images
	archive  *archive
}

func (p *Plan) newResolver() *resolver {
	r := &resolver{
		Plan: p, devices: findDevices(p.Options.Machine, p.Config),
		images: images{}, archive: newArchive(p.results(), p.cache()),
	}
	byPlanned := map[*stage.Job]*job{}
	for _, planned := range p.Jobs {
		byPlanned[planned] = &job{Job: planned}
		r.jobs = append(r.jobs, byPlanned[planned])
	}
	for _, planned := range p.allJobs {
		if byPlanned[planned] == nil {
			byPlanned[planned] = &job{Job: planned, state: finished}
			r.unchosen = append(r.unchosen, byPlanned[planned])
		}
	}
	for planned, j := range byPlanned {
		j.input = byPlanned[planned.Input]
		if planned.Trigger != nil {
			j.trigger = byPlanned[planned.Trigger.Job]
		}
	}
	return r
}

// survey is a resolver of what is already on this host. It hashes, pulls and downloads nothing.
func (p *Plan) survey(ctx context.Context) *resolver {
	for name, remote := range p.inputs.checkpoints {
		if !source.IsRemote(remote.checkpoint) {
			continue
		}
		if found := p.inputs.locateCached(ctx, remote.checkpoint); !errors.Is(found.err, errNotDownloaded) {
			p.inputs.checkpoints[name] = found
		}
	}
	for name, remote := range p.inputs.corpora {
		if remote.corpus.Path.Remote() {
			p.inputs.corpora[name] = p.inputs.readCachedCorpus(remote.corpus)
		}
	}
	r := p.newResolver()
	r.resolveImages(ctx, nil)
	return r
}

func (r *resolver) close() {
	r.runtimes.Close()
	r.archive.close()
}

// resolveImages covers the chosen jobs and their inputs. Without a printer it pulls none.
func (r *resolver) resolveImages(ctx context.Context, printer *progress.Printer) {
	for _, chosen := range r.Jobs {
		for planned := chosen; planned != nil; planned = planned.Input {
			if planned.StartsProcess() {
				r.images.resolve(ctx, planned, printer)
			}
		}
	}
}

func (r *resolver) filesOf(j *job) *checkpointFiles { return r.inputs.checkpoints[j.Checkpoint.Name] }

// launcherOf gives the GPU only to a job that loads the model.
func (r *resolver) launcherOf(j *job, on *device) launcher {
	l := launcher{runtime: j.Target.Runtime, image: r.images.of(j.Job).Image, stopWithin: r.Options.StopWithin}
	if j.UsesGPU() {
		l.gpu, l.device = r.Config.GPU, on.index
	}
	return l
}

// decide says what to do about a job as things stand. A result that it reuses is kept from gc until the run ends.
func (r *resolver) decide(ctx context.Context, j *job) decision {
	s := r.situationOf(ctx, j)
	for {
		d := decide(s)
		if d.action != reuse {
			return d
		}
		d.stored.unusable = r.archive.hold(ctx, d.stored.result)
		if d.stored.unusable == nil {
			return d
		}
	}
}

// situationOf looks no further than the first fact that decides the matter.
func (r *resolver) situationOf(ctx context.Context, j *job) situation {
	s := r.termsOfReuse(j)
	switch {
	case !r.inputs.isHashed(j.Job):
		s.awaited = "unless a result is found once its files are hashed"
		return s
	case r.obstacle(j) != nil:
		s.obstacle = r.obstacle(j)
		return s
	case !r.hasInputs(j):
		s.awaited = "after " + r.Title(j.Input)
		return s
	}
	s.missingInput = r.findInput(ctx, j)
	if s.missingInput == nil && !s.fresh && s.filesKnown {
		for _, on := range r.devices.choicesFor(j) {
			s.stored = append(s.stored, r.lookUp(j, on))
		}
	}
	return s
}

func (r *resolver) termsOfReuse(j *job) situation {
	found := r.filesOf(j)
	// A narrow run should not read every file again for its preconditions, even under --fresh.
	incidental := j.Implied && !slices.Contains(r.Options.Selectors, stage.All)
	s := situation{
		fresh: r.Options.Fresh && !incidental, filesKnown: len(found.identity) > 0,
		anyAge: incidental, maxAge: r.Config.ReuseFor, now: time.Now(),
	}
	if found.deleted {
		s.deleted = found.checkpoint.Path
	}
	return s
}

// hasInputs reports whether the job's files are hashed, and all that it builds on has ended.
func (r *resolver) hasInputs(j *job) bool {
	return r.inputs.isHashed(j.Job) && (j.input == nil || j.input.state == finished && r.hasInputs(j.input))
}

// obstacle is what keeps a job from even having a key.
func (r *resolver) obstacle(j *job) (err error) {
	for _, checkpoint := range j.Reads() {
		err = cmp.Or(err, r.inputs.checkpoints[checkpoint.Name].err)
	}
	if j.Corpus != nil {
		err = cmp.Or(err, r.inputs.corpora[j.Corpus.Name].err)
	}
	if j.StartsProcess() {
		err = cmp.Or(err, r.images.ofTarget(j.Job).err, r.images.of(j.Job).err)
	}
	for _, on := range r.devices.choicesFor(j) {
		err = cmp.Or(err, on.err)
	}
	return err
}

// lookUp finds the newest complete result that the job has on a device.
func (r *resolver) lookUp(j *job, on *device) *stored {
	wanted := r.identify(j, on)
	result, err := r.archive.newest(wanted.Key, complete(j.Job))
	if errors.Is(err, errNoResult) {
		err = r.archive.whatChanged(j.Name(), wanted)
	}
	if err != nil {
		return &stored{unusable: err}
	}
	return r.examine(j, on, result, wanted)
}

func (r *resolver) examine(j *job, on *device, result, wanted *evidence.Result) *stored {
	found := &stored{result: result, device: on, hostChanges: result.Host.State.Changes(wanted.Host.State)}
	if j.Outdated != nil {
		found.outdated = j.Outdated(result, r.archive.artifactsOf(result))
	}
	return found
}

// findInput says why a job cannot have the input that it needs.
func (r *resolver) findInput(ctx context.Context, j *job) *evidence.Problem {
	if j.input == nil {
		return nil
	}
	var why error
	if j.input.result == nil {
		why = r.findStored(ctx, j.input)
	}
	if why == nil && j.input.result.Status != evidence.OK {
		why = errors.New("it failed")
	}
	if why == nil || j.InputOptional {
		return nil
	}
	return evidence.Problemf(evidence.CauseBadInput, "it needs the result of %s (%v)", r.Title(j.Input), why).
		Then("run `census run %s` first", j.Input.Stage)
}

// findStored finds by key the result of an input that this run did not make. Its age does not matter.
func (r *resolver) findStored(ctx context.Context, input *job) (why error) {
	if err := r.filesOf(input).err; err != nil {
		return err
	}
	if missing := r.findInput(ctx, input); missing != nil {
		return errors.New(missing.Message)
	}
	for _, on := range r.devices.choicesFor(input) {
		found := r.lookUp(input, on)
		why = found.unusable
		if why == nil {
			why = r.archive.hold(ctx, found.result)
		}
		if why == nil {
			input.result, input.device = found.result, on
			break
		}
	}
	return why
}
