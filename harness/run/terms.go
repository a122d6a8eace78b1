package run

import (
	"maps"
	"path/filepath"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/evidence/store"
	"census/harness/stage"
)

// terms records what the config asks, so that its results can be judged again from evidence alone.
func (p *Plan) terms() *evidence.Terms {
	cfg := p.Config
	way, _ := filepath.Rel(string(cfg.Results), filepath.Join(cfg.Dir, filepath.Base(cfg.File))) // both are absolute
	terms := &evidence.Terms{Place: store.DigestOf([]byte(way)), Gates: p.limits()}
	compared := map[string]bool{}
	for _, job := range p.allJobs {
		if job.Stage == evidence.StageSettings && job.Input != nil {
			compared[job.Checkpoint.Name] = true
		}
	}
	for _, checkpoint := range cfg.Checkpoints {
		listing := evidence.Listing{
			Name: checkpoint.Name, Accept: checkpoint.Accept, Compared: compared[checkpoint.Name],
		}
		if checkpoint.Path.Remote() {
			listing.Source = string(checkpoint.Path)
		} else if checkpoint.Path != "" {
			listing.Source = filepath.Base(string(checkpoint.Path))
		}
		if found := p.inputs.checkpoints[checkpoint.Name]; found != nil {
			listing.Files = evidence.FilesKey(found.identity)
			listing.Unhashed = len(found.files) > 0 && len(found.identity) == 0
		}
		if p.packed != nil && checkpoint.Name == cfg.Reference {
			listing.Files = evidence.FilesKey(p.packed.Files())
		}
		terms.Checkpoints = append(terms.Checkpoints, listing)
	}
	for _, corpus := range cfg.Corpora {
		terms.Corpora = append(terms.Corpora, corpus.Name)
	}
	return terms
}

// limits lists each gate once for every stage that the config could run and that has its metric.
// A gate needs the results of a whole census. It needs any other stage's only if nothing else has its metric.
func (p *Plan) limits() (limits []evidence.Limit) {
	var stages []evidence.Stage
	inCensus := map[evidence.Stage]bool{}
	for _, job := range p.allJobs {
		if !slices.Contains(stages, job.Stage) {
			stages = append(stages, job.Stage)
		}
		inCensus[job.Stage] = inCensus[job.Stage] || slices.Contains(job.Selectors, stage.All)
	}
	for _, kind := range stages {
		gates := judge.GatesFor(p.Config.Gates, kind)
		for _, metric := range slices.Sorted(maps.Keys(gates)) {
			if !p.measures[kind].Has(metric) {
				continue
			}
			_, named := p.Config.Gates[string(kind)+"."+string(metric)]
			hasMetric := func(other evidence.Stage) bool { return inCensus[other] && p.measures[other].Has(metric) }
			optional := !inCensus[kind] && !named && slices.ContainsFunc(stages, hasMetric)
			for _, limit := range judge.LimitsOf(kind, metric, gates[metric]) {
				limit.Optional = optional
				limits = append(limits, limit)
			}
		}
	}
	return limits
}
