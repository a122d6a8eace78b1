package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/runtime"
	"census/harness/source"
	"census/harness/stage"
)

// Options say which part of a census to run, and how.
type Options struct {
	// Selectors choose the stages. None means stage.All.
	Selectors []string
	// Only and Corpora keep the jobs of these checkpoints and texts.
	Only, Corpora []string
	Fresh, Quick  bool
	// StopWithin, if set, is the most time that a process gets between SIGTERM and SIGKILL.
	StopWithin time.Duration
	// Machine is where GPUs and the kernel are read from. It is machine.This unless a test has laid out another.
	Machine machine.Root
}

// Plan is a config that has been checked, and the jobs chosen from it.
type Plan struct {
	Config *config.Config
	// Jobs are in the order that one device runs them. A job's Input comes before it, if it is among them.
	Jobs    []*stage.Job
	Notices []string
	Options Options

	// allJobs also has those that were not chosen.
	allJobs  []*stage.Job
	measures stage.Measures
	// runtimes has those that no target uses too, since a killed run may have left processes in any.
	runtimes runtime.Set
	inputs   *inputs
	// packed is nil unless the reference is a pack.
	packed *packedReference
}

func (p *Plan) results() store.Results { return store.Results(p.Config.Results) }
func (p *Plan) cache() store.Cache     { return store.Cache(p.Config.Cache) }

// UsageError is a mistake in the options, or wraps the config.Problems.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// NewPlan checks the config against its engine and every stage, and starts nothing.
// The error is a UsageError, or a Hub that could not be listed.
func NewPlan(ctx context.Context, cfg *config.Config, catalog stage.Catalog, options Options) (*Plan, error) {
	if len(options.Selectors) == 0 {
		options.Selectors = []string{stage.All}
	}
	if err := checkNames("stage", options.Selectors, catalog.Selectors()); err != nil {
		return nil, UsageError{err}
	}
	plan, refusal, err := newPlan(ctx, cfg, catalog, options, options.selects)
	if err != nil {
		return nil, err
	}
	plan.addPreconditions(ctx)
	plan.removeTriggersOfNamedJobs()
	plan.inputs.reportBadCorpora()
	if err := cmp.Or(cfg.Err(), refusal, plan.checkSelection()); err != nil {
		return nil, UsageError{err}
	}
	slices.SortStableFunc(plan.Jobs, plan.runOrder())
	return plan, nil
}

// newPlan makes a checkpoint of each match of a glob, asks the stages, and finds the chosen jobs' files.
func newPlan(
	ctx context.Context, cfg *config.Config, catalog stage.Catalog, options Options, chosen func(*stage.Job) bool,
) (plan *Plan, refusal, err error) {
	notices, err := source.Expand(ctx, cfg, catalog.Formats(cfg))
	if err != nil {
		return nil, nil, err
	}
	options.Machine = cmp.Or(options.Machine, machine.This)
	plan = &Plan{Config: cfg, Notices: notices, Options: options, runtimes: catalog.NewRuntimes(store.Cache(cfg.Cache))}
	if plan.packed, err = openPack(ctx, cfg); err != nil {
		return nil, nil, err
	}
	request := stage.Request{Config: cfg, Target: catalog.Targets(cfg, plan.runtimes), Quick: options.Quick}
	plan.allJobs, plan.measures, refusal = catalog.Jobs(request, options.Selectors)
	if plan.packed != nil {
		var dropped []evidence.Stage
		plan.allJobs, dropped = plan.packed.replaceJobs(cfg, plan.allJobs, chosen)
		request.Target = plan.packed.targets(request.Target)
		for _, kind := range dropped {
			plan.Notices = append(plan.Notices,
				fmt.Sprintf(
					"stage %s is left out where it needs the reference, "+
						"since the pack has no such result and no weights", kind))
		}
	}
	plan.Notices = append(plan.Notices, floorAdvice(cfg, request.Target)...)
	plan.Jobs = filter(plan.allJobs, chosen)
	plan.inputs = findInputs(cfg, request.Target, plan.Jobs)
	return plan, refusal, nil
}

// floorAdvice offers the reference's own weights on each other engine that scores a candidate and could load them.
func floorAdvice(cfg *config.Config, targetOf func(config.Checkpoint) *stage.Target) (notices []string) {
	reference, _ := cfg.Checkpoint(cfg.Reference)
	own := targetOf(reference)
	settled := map[string]bool{own.Name: true}
	for _, checkpoint := range cfg.Checkpoints {
		if checkpoint.Path == reference.Path {
			settled[targetOf(checkpoint).Name] = true
		}
	}
	for _, checkpoint := range cfg.Checkpoints {
		if other := targetOf(checkpoint); !settled[other.Name] && slices.Equal(other.Formats, own.Formats) {
			settled[other.Name] = true
			notices = append(notices, fmt.Sprintf("part of %s's KL is from %s's own arithmetic; to see how much, "+
				"add a checkpoint with the reference's path and `engine: %[2]s`", checkpoint.Name, other.Name))
		}
	}
	return notices
}

// filter returns a new list of the items that pass a test.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// addPreconditions adds the checks of each checkpoint that is loaded, and of the reference that they compare it with.
// A reference that no chosen job needs is neither downloaded for that, nor missed.
func (p *Plan) addPreconditions(ctx context.Context) {
	checked := map[string]bool{}
	for _, job := range p.Jobs {
		if job.Needs >= stage.NeedsGPU {
			checked[job.Checkpoint.Name] = true
		}
		if job.Needs >= stage.NeedsGPU || job.Input != nil {
			checked[p.Config.Reference] = true
		}
	}
	reference, listed := p.Config.Checkpoint(p.Config.Reference)
	if listed && checked[reference.Name] && p.inputs.checkpoints[reference.Name] == nil {
		found := p.inputs.locateCached(ctx, reference)
		p.inputs.checkpoints[reference.Name], checked[reference.Name] = found, found.err == nil
	}
	for _, job := range p.allJobs {
		job.Implied = !p.Options.selects(job) && job.Precondition && checked[job.Checkpoint.Name]
	}
	p.Jobs = filter(p.allJobs, func(job *stage.Job) bool { return job.Implied || p.Options.selects(job) })
	for _, job := range p.Jobs {
		p.inputs.findCorpus(job) // a pack's reference pass is a precondition
	}
}

func (o Options) selects(job *stage.Job) bool {
	return stage.Overlap(job.Selectors, o.Selectors) &&
		(len(o.Only) == 0 || slices.Contains(o.Only, job.Checkpoint.Name)) &&
		(len(o.Corpora) == 0 || job.Corpus == nil || slices.Contains(o.Corpora, job.Corpus.Name))
}

func (p *Plan) checkSelection() error {
	var checkpoints, corpora []string
	for _, checkpoint := range p.Config.Checkpoints {
		checkpoints = append(checkpoints, checkpoint.Name)
	}
	for _, corpus := range p.Config.Corpora {
		corpora = append(corpora, corpus.Name)
	}
	err := cmp.Or(checkNames("checkpoint", p.Options.Only, checkpoints),
		checkNames("corpus", p.Options.Corpora, corpora))
	if err == nil && len(p.Jobs) == 0 {
		return fmt.Errorf(
			"nothing to run: %s applies to none of the chosen checkpoints; add a candidate, or choose another stage",
			strings.Join(p.Options.Selectors, ", "))
	}
	return err
}

func checkNames(kind string, typed, known []string) error {
	for _, name := range typed {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown %s %q (%s)", kind, name, config.Suggest(name, known))
		}
	}
	return nil
}

// runOrder keeps the catalog's order, but gathers a checkpoint's server jobs so that they share a model load.
func (p *Plan) runOrder() func(a, b *stage.Job) int {
	place := map[string]int{}
	for i, checkpoint := range p.Config.Checkpoints {
		place[checkpoint.Name] = i + 2
	}
	place[p.Config.Reference] = 1
	rank := func(job *stage.Job) int {
		if job.Needs != stage.NeedsServer {
			return 0
		}
		return place[job.Checkpoint.Name]
	}
	return func(a, b *stage.Job) int { return cmp.Compare(rank(a), rank(b)) }
}

// Title names a job in progress lines. The corpus is left out where there is only one.
func (p *Plan) Title(job *stage.Job) string {
	title := string(job.Stage) + " " + job.Checkpoint.Name
	if job.Corpus != nil && len(p.Config.Corpora) > 1 {
		title += " on " + job.Corpus.Name
	}
	return title
}

// LoadsModel reports whether any job of the plan would use the config's GPU, or its server.
func (p *Plan) LoadsModel() bool {
	return slices.ContainsFunc(p.Jobs, func(job *stage.Job) bool { return job.Needs >= stage.NeedsGPU })
}

// usedRuntimes are those in which some job of the plan starts a process.
func (p *Plan) usedRuntimes() (used []runtime.Runtime) {
	for _, job := range p.Jobs {
		if job.StartsProcess() && !slices.Contains(used, job.Target.Runtime) {
			used = append(used, job.Target.Runtime)
		}
	}
	return used
}
