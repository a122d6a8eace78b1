package run

import (
	"context"
	"maps"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/evidence/store"
	"census/harness/machine/doctor"
	"census/harness/runtime"
	"census/harness/stage"
)

// examineTargets makes some checks once for each target that the plan starts processes in, and gives each finding once.
func (p *Plan) examineTargets(expected estimate, check func(doctor.Input) doctor.Findings) (findings doctor.Findings) {
	needs := doctor.Input{Config: p.Config, Disk: map[string]int64{string(p.Config.Results): expected.resultBytes}}
	needs.Root = p.Options.Machine
	needs.Disk[string(p.Config.Cache)] += expected.cacheBytes
	needs.Remote = !slices.ContainsFunc(p.Jobs, func(job *stage.Job) bool { return !job.Target.IsRemote() })
	seen := map[*stage.Target]bool{}
	for _, job := range p.Jobs {
		if !job.StartsProcess() || seen[job.Target] {
			continue
		}
		seen[job.Target] = true
		needs.Config, needs.Runtime, needs.Parts = job.Target.Config, job.Target.Runtime, job.Target.Parts
		findings = append(findings,
			filter(check(needs), func(f doctor.Finding) bool { return !slices.Contains(findings, f) })...)
	}
	if len(seen) == 0 {
		return check(needs)
	}
	return findings
}

// Doctor checks this host against all that the plan still has to do. It pulls, hashes and mends nothing.
func (p *Plan) Doctor(ctx context.Context) doctor.Findings {
	r := p.survey(ctx)
	defer r.close()
	for _, j := range r.jobs {
		r.predict(ctx, j)
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(p.inputs.checkpoints)) {
		for _, file := range p.inputs.checkpoints[name].files {
			files = append(files, file.Path)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.inputs.corpora)) {
		if path := p.inputs.corpora[name].corpus.Path; path != "" && !path.Remote() {
			files = append(files, string(path))
		}
	}
	owner := ""
	// A cache that cannot be written is a finding of its own.
	if scratch, err := p.cache().NewScratch(store.NewID(time.Now())); err == nil {
		defer func() { _ = scratch.Close() }()
		owner = scratch.Dir
	}
	return p.examineTargets(r.estimate(r.readCosts()), func(needs doctor.Input) doctor.Findings {
		needs.Files, needs.TrialOwner = files, owner
		if !p.LoadsModel() {
			withoutGPU := *needs.Config
			withoutGPU.GPU, withoutGPU.StopUnits = config.NoGPU, nil
			needs.Config = &withoutGPU
		}
		return examineHost(ctx, needs)
	})
}

// Doctor checks this host where there is no plan, for want of a config that is right.
func Doctor(ctx context.Context, local runtime.Runtime, gpu config.GPU) doctor.Findings {
	defer local.Close()
	return examineHost(ctx, doctor.Input{Config: &config.Config{GPU: gpu}, Runtime: local})
}

func examineHost(ctx context.Context, needs doctor.Input) doctor.Findings {
	if needs.Runtime != nil {
		found, _ := abandoned(ctx, needs.Runtime) // a runtime that cannot list fails the other checks
		needs.Leftovers = len(found)
	}
	return doctor.Thorough(ctx, needs)
}
