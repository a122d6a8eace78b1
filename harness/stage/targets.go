package stage

import (
	"cmp"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/model"
	"census/harness/runtime"
)

func (c Catalog) definition(name string) (engine.Definition, bool) {
	i := slices.IndexFunc(c.Engines, func(definition engine.Definition) bool {
		return strings.EqualFold(definition.Name, name)
	})
	if i < 0 {
		return engine.Definition{}, false
	}
	return c.Engines[i], true
}

// Mixes reports whether an engine's dump serves the candidates of other engines.
func (c Catalog) Mixes(name string) bool {
	definition, _ := c.definition(name)
	return definition.Mixes
}

// Formats gives the kinds of file that each checkpoint's engine reads.
// An unknown engine reads all, so that the checks can go on.
func (c Catalog) Formats(cfg *config.Config) func(config.Checkpoint) []model.Format {
	return func(checkpoint config.Checkpoint) (formats []model.Format) {
		if definition, known := c.definition(cmp.Or(checkpoint.Engine, cfg.Engine)); known {
			return definition.Formats
		}
		for _, definition := range c.Engines {
			formats = append(formats, definition.Formats...)
		}
		return formats
	}
}

// Targets makes the config's engines, which report what they cannot honour. It returns each checkpoint's target.
func (c Catalog) Targets(cfg *config.Config, runtimes runtime.Set) func(config.Checkpoint) *Target {
	if definition, known := c.definition(cfg.Engine); known {
		cfg.Engine = definition.Name
	}
	type made struct {
		first  config.Checkpoint
		target *Target
	}
	var targets []made
	targetOf := func(checkpoint config.Checkpoint) *Target {
		i := slices.IndexFunc(targets, func(m made) bool { return config.SameTarget(m.first, checkpoint) })
		if i < 0 {
			i, targets = len(targets), append(targets, made{checkpoint, c.newTarget(cfg, checkpoint, runtimes)})
		}
		return targets[i].target
	}
	// All are made now, so that later calls only read.
	for _, checkpoint := range append([]config.Checkpoint{{}}, cfg.Checkpoints...) {
		targetOf(checkpoint)
	}
	return targetOf
}

func (c Catalog) newTarget(cfg *config.Config, checkpoint config.Checkpoint, runtimes runtime.Set) *Target {
	view, prefix := cfg.ViewFor(checkpoint), ""
	if checkpoint.HasOwnTarget() {
		prefix = "checkpoints." + checkpoint.Name + "."
	}
	target := &Target{
		Name:    view.Engine,
		Config:  view,
		Formats: c.Formats(cfg)(checkpoint),
		Image:   view.Build(),
		URL:     view.URL,
	}
	if target.URL == "" {
		target.Runtime = runtimes[view.Runtime]
	}
	definition, known := c.definition(view.Engine)
	if !known {
		cfg.Problemf(prefix+"engine", "unknown engine %q (%s)",
			view.Engine, config.Suggest(view.Engine, c.engineNames(false)))
		return target
	}
	if top, known := c.definition(cfg.Engine); known && checkpoint.Engine != "" && (!top.Mixes || !definition.Mixes) {
		cfg.Problemf(prefix+"engine", "engines %s and %s cannot share a config; only %s can",
			top.Name, definition.Name, strings.Join(c.engineNames(true), ", "))
		return target
	}
	target.Engine = definition.New(view)
	if native, runsOnHost := target.Engine.(engine.Native); runsOnHost {
		target.Parts = native.Programs
	} else if view.Runtime == config.Host {
		cfg.Problemf(prefix+"runtime", "engine %s exists only as an image; remove this, and name the `image`",
			target.Name)
	}
	return target
}

func (c Catalog) engineNames(onlyMixing bool) (names []string) {
	for _, definition := range c.Engines {
		if definition.Mixes || !onlyMixing {
			names = append(names, definition.Name)
		}
	}
	return names
}
