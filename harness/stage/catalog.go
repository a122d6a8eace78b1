package stage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/runtime"
)

// Catalog is every stage, engine and runtime of a build.
type Catalog struct {
	Stages  []Stage
	Engines []engine.Definition
	// NewRuntimes makes one of each runtime. They start nothing until they are used.
	NewRuntimes func(cache store.Cache) runtime.Set
}

// Selectors lists the arguments of `census run`.
func (c Catalog) Selectors() []string {
	selectors := []string{All}
	for _, stage := range c.Stages {
		selectors = append(selectors, stage.Selectors...)
	}
	return selectors
}

// Metrics lists what a gate or a tolerance may name: the common metrics, then the stages' own.
func (c Catalog) Metrics() (metrics []evidence.Metric) {
	descriptors := slices.Clone(evidence.Common)
	for _, stage := range c.Stages {
		for _, kind := range slices.Sorted(maps.Keys(stage.Measures)) {
			descriptors = append(descriptors, stage.Measures[kind]...)
		}
	}
	for _, descriptor := range descriptors {
		if !slices.Contains(metrics, descriptor.Metric) {
			metrics = append(metrics, descriptor.Metric)
		}
	}
	return metrics
}

// Check reports a config's mistakes without looking at the files that it names.
func (c Catalog) Check(cfg *config.Config) error {
	request := Request{Config: cfg, Target: c.Targets(cfg, c.NewRuntimes(""))}
	_, _, _ = c.Jobs(request, nil) // with no stage chosen, none can refuse
	return cfg.Err()
}

// Jobs asks every stage, chosen or not, so that all of a config's mistakes show at once. measures has the
// stages that the config could run. refusal is that of the first stage that a selector names and that cannot run.
func (c Catalog) Jobs(request Request, selectors []string) (jobs []*Job, measures Measures, refusal error) {
	cfg, measures := request.Config, Measures{}
	engineUnknown := cfg.ErrAt("engine") != nil
	for _, stage := range c.Stages {
		request.Planned = jobs
		planned, err := stage.Plan(request)
		named := Overlap(stage.Selectors, selectors)
		missing, lacksSetting := errors.AsType[Missing](err)
		if lacksSetting && (named || slices.Contains(selectors, All)) {
			cfg.Problemf(missing.Setting, "%s", missing.Why)
		} else if named {
			refusal = cmp.Or(refusal, err)
		}
		if err == nil || lacksSetting || engineUnknown {
			maps.Copy(measures, stage.Measures)
		}
		jobs = append(jobs, planned...)
	}
	for _, job := range jobs {
		job.Target = request.Target(job.Checkpoint)
		for _, descriptor := range job.Metrics {
			if !measures[job.Stage].Has(descriptor.Metric) {
				measures[job.Stage] = append(slices.Clip(measures[job.Stage]), descriptor)
			}
		}
	}
	c.checkSections(cfg)
	c.checkMetrics(cfg, measures)
	return jobs, measures, refusal
}

// Overlap reports whether two lists of selectors have one in common.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(selector string) bool { return slices.Contains(b, selector) })
}

// checkSections reports the keys under `stages:` that belong to no stage.
func (c Catalog) checkSections(cfg *config.Config) {
	var sections []string
	for _, stage := range c.Stages {
		sections = append(sections, stage.Section)
	}
	for _, typed := range slices.Sorted(maps.Keys(cfg.Stages)) {
		if slices.Contains(sections, typed) {
			continue
		}
		hint := config.Suggest(typed, sections)
		if i := slices.IndexFunc(c.Stages, func(stage Stage) bool {
			return slices.Contains(stage.Selectors, typed)
		}); i >= 0 {
			hint = fmt.Sprintf("its settings are under %q", sections[i])
		}
		cfg.Problemf("stages."+typed, "unknown key %q (%s)", typed, hint)
	}
}

// checkMetrics reports the gates and tolerances that could never apply.
// possible has the stages that the engine can run.
func (c Catalog) checkMetrics(cfg *config.Config, possible Measures) {
	metrics, measures := c.Metrics(), Measures{}
	for _, stage := range c.Stages {
		maps.Copy(measures, stage.Measures)
	}
	maps.Copy(measures, possible)
	for _, kind := range slices.Sorted(maps.Keys(possible)) {
		for _, descriptor := range possible[kind] {
			if !slices.Contains(metrics, descriptor.Metric) {
				metrics = append(metrics, descriptor.Metric)
			}
		}
	}
	checkMetric := func(setting string, metric evidence.Metric) {
		if !slices.Contains(metrics, metric) {
			cfg.Problemf(setting, "unknown metric %q (%s)", metric, config.Suggest(string(metric), metrics))
		}
	}
	for _, metric := range slices.Sorted(maps.Keys(cfg.Drift.Tolerance)) {
		checkMetric("drift.tolerance."+string(metric), metric)
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.Gates)) {
		setting, gate := "gates."+key, cfg.Gates[key]
		stage, metric := config.GateTarget(key)
		checkMetric(setting, metric)
		switch measured, known := measures[stage]; {
		case stage == "":
		case !known:
			cfg.Problemf(setting, "unknown stage %q (%s)",
				stage, config.Suggest(string(stage), slices.Sorted(maps.Keys(measures))))
		case !measured.Has(metric):
			cfg.Problemf(setting, "%s has no %s, so this gate would never apply; write %s alone", stage, metric, metric)
		}
		measurable, overOne := false, gate.Max != nil && *gate.Max > 1 || gate.Min != nil && *gate.Min > 1
		for other, measured := range possible {
			if stage != "" && stage != other || !measured.Has(metric) {
				continue
			}
			measurable = true
			if overOne && measured.Of(metric).Unit == evidence.Share {
				cfg.Problemf(setting, "%s is a fraction; write 0.9 for 90%%", metric)
			}
		}
		if !measurable {
			cfg.Problemf(setting, "engine %s cannot measure this, so the gate would never apply; remove it", cfg.Engine)
		}
	}
}
