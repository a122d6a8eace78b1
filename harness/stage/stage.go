// Package stage is the contract that stages implement. A stage turns a config into jobs, and
// package run decides which of them are measured, where, and what is stored.
package stage

import (
	"context"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/runtime"
)

// Stage is an entry in the catalog.
type Stage struct {
	// Section is the stage's key under `stages:`, and Settings a zero value of what may stand there.
	Section  string
	Settings any
	// Selectors are the arguments of `census run` that select some of its jobs, apart from All.
	Selectors []string
	// Measures describes the metrics of each kind of result that it stores.
	Measures Measures
	// Plan lists every job that the stage could run for this config, and reports bad settings
	// with Problemf. It reads no file. An error says why the engine cannot do this stage,
	// and is shown to whoever asks for the stage by name.
	Plan func(request Request) ([]*Job, error)
}

// Measures are metrics by the kind of result that has them.
type Measures map[evidence.Stage]evidence.Descriptors

// Missing is a stage's refusal for want of a setting. Unlike an engine's inability, it also stops a whole census.
type Missing struct{ Setting, Why string }

func (m Missing) Error() string { return m.Why }

// All selects a whole census.
const All = "all"

// Request is what a stage plans from.
type Request struct {
	Config *config.Config
	// Target gives what measures a checkpoint.
	Target func(config.Checkpoint) *Target
	// Quick lets a job stop once its gates are decided.
	Quick bool
	// Planned are the jobs of the stages that come earlier in the catalog.
	Planned []*Job
}

// Target is what measures a checkpoint: an engine, and the place where that runs.
type Target struct {
	// Name is the config's word for the engine.
	Name string
	// Engine is nil where that name is unknown. A stage should still read its settings.
	Engine engine.Engine
	// Config is the config as that engine sees it.
	Config  *config.Config
	Formats []model.Format
	// Runtime starts the engine's processes from Image, unless the checkpoint names its own.
	// Under the host runtime, Image is the folder of the programs and Parts finds them there.
	Runtime runtime.Runtime
	Image   string
	Parts   runtime.Parts
	// URL is a server that is already running. There is then no Runtime.
	URL string
}

// IsRemote reports whether census only talks to the engine, so that nothing about this host bears on it.
func (t *Target) IsRemote() bool { return t.URL != "" }

// Needs says how much of the host a job uses, and so how much of it is in the protocol.
type Needs int

// What a job may need. Each includes the one before.
const (
	// NeedsFiles reads the checkpoint and starts no process.
	NeedsFiles Needs = iota
	// NeedsImage runs the image, with no GPU and no knobs.
	NeedsImage
	// NeedsGPU loads the model under the config's back end and knobs.
	NeedsGPU
	// NeedsServer loads it through Session.Serve, and may leave it loaded for the next such job.
	NeedsServer
)

// Job is one measurement of one checkpoint.
type Job struct {
	Stage evidence.Stage
	// Selectors choose this job. All among them puts it in a whole census.
	Selectors  []string
	Checkpoint config.Checkpoint
	// Second is another checkpoint, with a local path, that the job reads. Its files are part of the protocol.
	Second *config.Checkpoint
	// Corpus is nil for a job that reads none.
	Corpus *config.Corpus
	Needs  Needs
	// Quiet is for a job that takes timings. While it runs, census hashes nothing and runs no other job.
	Quiet  bool
	Limits config.Limits
	// PerHost puts the host's name in the protocol, for numbers that say as much of the machine as of the checkpoint.
	PerHost bool
	// Context is the most tokens that the job asks of a server, where the config's settings decide that.
	Context int
	// Metrics describes the metrics whose names depend on the settings. The stage's Measures have the others.
	Metrics evidence.Descriptors

	// Protocol is every setting of the stage that can move the numbers. The run adds the rest.
	Protocol evidence.Fields
	// StopOn holds the limits that may end the job early. A partial result answers only a job with the same ones.
	StopOn evidence.Fields

	// Input is the job whose result this one builds on, found by key if it is not part of the run.
	// Without that result this job is skipped, unless InputOptional is set,
	// which also accepts a result that failed.
	Input         *Job
	InputOptional bool
	// Trigger, if set, keeps the job out of a whole census unless another job ends in a certain way.
	// The plan removes it from a job that was asked for by name.
	Trigger *Trigger
	// Precondition marks a cheap check that runs unasked whenever its checkpoint, or a candidate of it, is loaded.
	Precondition bool
	// Anchor marks a job whose numbers should hold even under a new image.
	Anchor bool
	// DumpBytes is set for a job that writes a dump, and guesses its size from the corpus's.
	DumpBytes func(corpusBytes int64) int64

	// Measure fills in m.Result. An *evidence.Problem in its error decides the status.
	Measure func(ctx context.Context, m *Measurement) error
	// Outdated, if set, says why a result that an earlier release stored cannot be relied on,
	// though its key still holds.
	Outdated func(stored *evidence.Result, readArtifact func(name string) ([]byte, error)) error
	// Judge, if set, holds a result to what the config expects of it. It runs for reused
	// results too, so changing an expectation never measures again.
	Judge func(result *evidence.Result, entry *evidence.Entry)

	// The plan fills in the rest. Implied marks a precondition that no selector chose.
	Target  *Target
	Implied bool
	// Packed is the result that the job copies from a pack, in place of measuring it.
	Packed *evidence.Result
}

// Trigger is an outcome of another job.
type Trigger struct {
	Job  *Job
	When func(evidence.Entry) bool
	// Description follows that job's title, as in "fails a KL gate".
	Description string
}

// Name is how people refer to the job.
func (j *Job) Name() evidence.JobName {
	name := evidence.JobName{Stage: j.Stage, Checkpoint: j.Checkpoint.Name}
	if j.Corpus != nil {
		name.Corpus = j.Corpus.Name
	}
	return name
}

// Reads lists the checkpoints whose files the job reads.
func (j *Job) Reads() []config.Checkpoint {
	if j.Second == nil {
		return []config.Checkpoint{j.Checkpoint}
	}
	return []config.Checkpoint{j.Checkpoint, *j.Second}
}

// StartsProcess reports whether the job uses its target's runtime.
func (j *Job) StartsProcess() bool { return j.Needs >= NeedsImage && !j.Target.IsRemote() }

// UsesGPU reports whether the job loads a model on this host.
func (j *Job) UsesGPU() bool { return j.Needs >= NeedsGPU && !j.Target.IsRemote() }

// Measurement is what a job works with while it runs.
type Measurement struct {
	*engine.Session
	// Result has its identity filled in.
	Result *evidence.Result
	// Corpus is Job.Corpus with a local path.
	Corpus config.Corpus
	// Second is the files of Job.Second. It is empty for a reference that has been deleted.
	Second []model.File
	// Input is the result of Job.Input, or nil.
	Input *evidence.Result
	// Dump is the path of Input's dump where it has one. Otherwise it is where a job with
	// DumpBytes writes one, which the run then moves into the cache and names in Result.Scoring.
	Dump string
	// ReadInput reads one of Input's artifacts.
	ReadInput func(name string) ([]byte, error)
	// GPUBytes is the GPU memory that the session holds now, or zero if that cannot be seen. It is nil with no GPU.
	GPUBytes func() int64
}
