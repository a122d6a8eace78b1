package run

import (
	"cmp"
	"context"
	"errors"
	"os"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/runtime"
)

// Preview is what a run would do.
type Preview struct {
	Jobs     []PreviewJob `json:"jobs"`
	Estimate string       `json:"estimate,omitempty"`
	Notices  []string     `json:"notices,omitempty"`
}

// PreviewJob is one job of a Preview.
type PreviewJob struct {
	Title      string         `json:"-"`
	Stage      evidence.Stage `json:"stage"`
	Checkpoint string         `json:"checkpoint"`
	Corpus     string         `json:"corpus"`
	// Action is "reuse", "measure" or "skip", and Reason says why.
	Action string `json:"action"`
	Reason string `json:"reason"`
	// Command is the shell line that would start the job's first process.
	Command string `json:"command,omitempty"`
}

// previewAll is the size of plan up to which jobs that would not run also show their command.
const previewAll = 100

// DryRun says what Run would do. It needs no GPU, starts no process and stores no result.
func (p *Plan) DryRun(ctx context.Context) Preview {
	r := p.survey(ctx)
	defer r.close()
	preview := Preview{Notices: p.Notices}
	for _, j := range r.jobs {
		name := j.Name()
		line := PreviewJob{Title: p.Title(j.Job), Stage: name.Stage, Checkpoint: name.Checkpoint, Corpus: name.Corpus}
		line.Action, line.Reason = r.predict(ctx, j)
		if j.Trigger != nil {
			line.Reason += "; only if " + p.Title(j.Trigger.Job) + " " + j.Trigger.Description
		}
		if j.state != finished || len(r.jobs) <= previewAll {
			command, err := r.commandOf(ctx, j)
			if err != nil {
				line.Reason += "; " + err.Error()
			}
			line.Command = command
		}
		preview.Jobs = append(preview.Jobs, line)
	}
	preview.Estimate = r.estimate(r.readCosts()).String()
	return preview
}

// predict marks a job that would not be measured as finished, so that the jobs which build on it can be decided.
func (r *resolver) predict(ctx context.Context, j *job) (action, reason string) {
	switch d := r.decide(ctx, j); d.action {
	case reuse:
		j.state, j.device, j.result = finished, d.stored.device, d.stored.result
		return "reuse", "measured " + when(j.result)
	case skip:
		j.state = finished
		return "skip", d.reason.Error()
	case refuse: // by the time of the run, an image may have been pulled
		return "measure", asProblem(ctx, d.reason).Message
	default:
		return "measure", d.reason.Error()
	}
}

// commandOf runs the job up to the point where it would start a process.
func (r *resolver) commandOf(ctx context.Context, j *job) (command string, err error) {
	found, a := r.filesOf(j), r.newAttempt(j, new(evidence.Result))
	notDownloaded := len(found.files) == 0 && found.checkpoint.Path != "" ||
		a.corpus != nil && a.corpus.corpus.Path.Remote()
	noPrograms := j.Target.Config.Runtime == config.Host && !r.images.of(j.Job).IsNative()
	if !j.StartsProcess() || j.Precondition || notDownloaded || noPrograms {
		return "", nil
	}
	scratch, err := os.MkdirTemp("", "census-dry-run-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	launcher := r.launcherOf(j, r.devices.choicesFor(j)[0])
	session := launcher.newSession(found, scratch, newRecorder())
	launcher.image.ID = imageName(j.Job)
	session.Launch = func(_ context.Context, spec runtime.Spec) (runtime.Process, error) {
		command = cmp.Or(command, launcher.runtime.CommandLine(launcher.complete(spec, scratch)))
		return nil, engine.ErrDryRun
	}
	if j.input != nil && a.dump == nil {
		a.dump = &store.Dump{Path: r.cache().DumpPath("REFERENCE-DUMP")}
	}
	err = j.Measure(ctx, a.newMeasurement(session, r.results()))
	if command == "" && !errors.Is(err, engine.ErrDryRun) {
		return "", err
	}
	return r.Config.SecretsFor(j.Checkpoint).Text(command), nil
}
