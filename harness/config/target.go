package config

import (
	"cmp"
	"slices"
	"strings"
)

// HasOwnTarget reports whether the checkpoint names another engine or runtime than the config's.
func (c *Checkpoint) HasOwnTarget() bool { return c.Engine != "" || c.Runtime != "" }

// targetOf is what tells apart the views of a config. It is zero for the config's own target.
func targetOf(c Checkpoint) (target [3]string) {
	if c.HasOwnTarget() {
		target = [...]string{c.Engine, string(c.Runtime), c.Build()}
	}
	return target
}

// SameTarget reports whether one view of the config serves both checkpoints.
func SameTarget(a, b Checkpoint) bool { return targetOf(a) == targetOf(b) }

// ViewFor is the config as the engine of a checkpoint sees it: with that checkpoint's target at the top,
// and with only the checkpoints that share it. Problems that are noted in the view are the config's.
func (c *Config) ViewFor(checkpoint Checkpoint) *Config {
	if !slices.ContainsFunc(c.Checkpoints, func(other Checkpoint) bool { return other.HasOwnTarget() }) {
		return c
	}
	view := *c
	view.whole = &c.source
	view.Checkpoints = slices.DeleteFunc(slices.Clone(c.Checkpoints), func(other Checkpoint) bool {
		return !SameTarget(checkpoint, other)
	})
	if !checkpoint.HasOwnTarget() {
		return &view
	}
	view.Engine, view.Runtime = cmp.Or(checkpoint.Engine, c.Engine), cmp.Or(checkpoint.Runtime, c.Runtime)
	view.Image, view.Programs = cmp.Or(checkpoint.Image, c.Image), cmp.Or(checkpoint.Programs, c.Programs)
	if checkpoint.Engine != "" {
		view.Knobs = nil
	}
	return &view
}

// validateTarget clears an engine or a runtime that only repeats the config's.
func (c *Config) validateTarget(checkpoint *Checkpoint) {
	prefix := "checkpoints." + checkpoint.Name + "."
	checkpoint.Engine = strings.ToLower(checkpoint.Engine)
	if strings.EqualFold(checkpoint.Engine, c.Engine) {
		checkpoint.Engine = ""
	}
	runtime := c.Runtime
	if checkpoint.Runtime != "" {
		runtime = c.knownRuntime(prefix+"runtime", checkpoint.Runtime)
	}
	checkpoint.Runtime = runtime
	if runtime == c.Runtime {
		checkpoint.Runtime = ""
	}
	switch {
	case checkpoint.Runtime == Podman && checkpoint.Image == "":
		c.Problemf(prefix+"image", "name the image for this checkpoint")
	case checkpoint.Runtime == Podman && strings.EqualFold(string(c.GPU), string(Metal)):
		c.Problemf(prefix+"runtime", "no container can use Metal; remove this")
	}
	c.validateBuild(prefix, runtime, checkpoint.Image, checkpoint.Programs)
}
