package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"

	"census/harness/evidence"
)

// validate checks what needs no engine or stage.
func (c *Config) validate() {
	c.validateRuntime()
	if c.Cache == "" && !c.Has("cache") {
		c.Problemf("cache", "neither XDG_CACHE_HOME nor HOME is set; name a folder here")
	}
	for setting, folder := range map[string]Path{"results": c.Results, "cache": c.Cache} {
		if folder == "" || folder.Remote() {
			c.Problemf(setting, "name a folder on this host")
		}
	}
	c.validateGPU()
	c.validateCheckpoints()
	c.validateGates()
}

func (c *Config) validateRuntime() {
	typed := c.Runtime
	c.Runtime = c.knownRuntime("runtime", cmp.Or(typed, Podman))
	switch {
	case c.ErrAt("runtime") != nil:
		return
	case c.URL != "" && c.Image != "":
		c.Problemf("url", "give an image to start or the url of a running server, not both")
	case c.URL != "" && typed != "":
		c.Problemf("runtime", "census does not start the server at `url`; remove this")
	case c.URL == "" && c.Runtime == Podman && c.Image == "" && c.Programs == "":
		c.Problemf("image",
			"name the inference image to measure in, or write `runtime: host` to use this machine's own programs")
	}
	c.validateBuild("", c.Runtime, c.Image, c.Programs)
	for i := range c.Checkpoints {
		c.validateTarget(&c.Checkpoints[i])
	}
}

func (c *Config) knownRuntime(setting string, typed Runtime) Runtime {
	runtimes, runtime := []Runtime{Podman, Host}, Runtime(strings.ToLower(string(typed)))
	if !slices.Contains(runtimes, runtime) {
		c.Problemf(setting, "unknown runtime %q (%s)", typed, Suggest(string(typed), runtimes))
	}
	return runtime
}

func (c *Config) validateBuild(prefix string, runtime Runtime, image string, programs Path) {
	switch {
	case runtime == Host && image != "":
		c.Problemf(prefix+"image", "`runtime: host` starts no image; remove one of the two")
	case runtime != Host && programs != "":
		c.Problemf(prefix+"programs", "this goes with `runtime: host`; add that, or remove this")
	case programs.Remote():
		c.Problemf(prefix+"programs", "name a folder on this host")
	}
}

func (c *Config) validateGPU() {
	backends := []GPU{ROCm, Vulkan, CUDA, Metal, NoGPU}
	typed := string(c.GPU)
	c.GPU = GPU(strings.ToLower(typed))
	switch {
	case c.GPU == "":
		c.GPU = NoGPU
	case !slices.Contains(backends, c.GPU):
		c.Problemf("gpu", "unknown back end %q (%s)", typed, Suggest(typed, backends))
	case c.GPU == Metal && c.Runtime != Host:
		c.Problemf("gpu", "no container can use Metal; write `runtime: host`")
	}
	if len(slices.Compact(slices.Sorted(slices.Values(c.Devices)))) < len(c.Devices) {
		c.Problemf("devices", "a device is listed twice; each runs one job at a time")
	}
}

func (c *Config) validateCheckpoints() {
	if len(c.Checkpoints) == 0 {
		c.Problemf("checkpoints", "list at least one, as in `mine: {path: model.gguf}`")
		return
	}
	var names []string
	for _, checkpoint := range c.Checkpoints {
		names = append(names, checkpoint.Name)
		if checkpoint.Name == "" || strings.ContainsFunc(checkpoint.Name, unicode.IsControl) {
			c.Problemf("checkpoints", "the name %q is empty or holds a control character; rename it", checkpoint.Name)
		} else if checkpoint.Path == "" && checkpoint.Model == "" {
			c.Problemf("checkpoints."+checkpoint.Name, "give the checkpoint's path")
		}
		c.validateAccept(checkpoint)
	}
	switch {
	case c.Reference == "" && len(names) == 1:
		c.Reference = names[0]
	case c.Reference == "":
		c.Problemf("reference", "name the checkpoint that you trust, one of %s", strings.Join(names, ", "))
	case !slices.Contains(names, c.Reference):
		c.Problemf("reference", "no checkpoint is called %q (%s)", c.Reference, Suggest(c.Reference, names))
	}
}

// validateAccept cannot know every setting's key, but each has a dot or a slash in it.
func (c *Config) validateAccept(checkpoint Checkpoint) {
	for _, name := range checkpoint.Accept {
		if !strings.ContainsAny(name, "./") && !slices.Contains(evidence.FaultNames, strings.ToLower(name)) {
			c.Problemf("checkpoints."+checkpoint.Name+".accept",
				"unknown fault %q (%s); a fault's message gives its name",
				name, Suggest(name, evidence.FaultNames))
		}
	}
}

// GateTarget splits a gate's key. The stage is empty where the gate applies to every stage.
func GateTarget(key string) (evidence.Stage, evidence.Metric) {
	if stage, metric, qualified := strings.Cut(key, "."); qualified {
		return evidence.Stage(stage), evidence.Metric(metric)
	}
	return "", evidence.Metric(key)
}

func (c *Config) validateGates() {
	for _, key := range slices.Sorted(maps.Keys(c.Gates)) {
		gate, setting := c.Gates[key], "gates."+key
		switch {
		case gate.Max == nil && gate.Min == nil:
			c.Problemf(setting, "give a max or a min, as in {max: 0.15}")
		case gate.Max != nil && gate.Min != nil && *gate.Min > *gate.Max:
			c.Problemf(setting, "min is above max, so nothing could pass; swap them")
		}
	}
	for metric, tolerance := range c.Drift.Tolerance {
		if tolerance < 0 {
			c.Problemf("drift.tolerance."+string(metric), "a tolerance cannot be negative; write 0.01 for 1%%")
		}
	}
}
