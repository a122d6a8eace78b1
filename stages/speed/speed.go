package speed

import (
	"slices"
	"strconv"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/stage"
	"census/stages/internal/haystack"
	"census/stages/internal/served"
)

// Settings is stages.speed.
type Settings struct {
	config.Limits `yaml:",inline"`

	// Depths are prompt lengths in tokens. At 0, prefill is timed on 512 tokens and decoding after almost none.
	Depths []int `yaml:"depths"`
	// Tokens is the length of each timed reply.
	Tokens config.Count `yaml:"tokens"`
	// Repeats is how many times each depth is timed.
	Repeats config.Count `yaml:"repeats"`
	// Context is what the server is loaded with, and so what its memory is measured at.
	// The default is the least that serves this stage and the other server stages in the config.
	Context config.Count `yaml:"context"`
}

const (
	section = string(evidence.StageSpeed)
	// version is raised by hand whenever the prompts or the timing change.
	version = "1"
	// shallowPrompt is the prompt that is timed at depth 0. It and the default reply are as long as llama-bench's.
	shallowPrompt, defaultTokens = 512, 128
	leastTokens, maxRepeats      = 16, 100
)

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan,
	Measures: stage.Measures{evidence.StageSpeed: {
		headline(rate(evidence.PrefillTPS)),
		headline(rate(evidence.DecodeTPS)),
		{
			Metric:   evidence.LoadSeconds,
			Unit:     evidence.Seconds,
			Better:   evidence.Lower,
			Headline: true,
			Digits:   2,
			Noisy:    true,
		},
		{
			Metric: evidence.PeakBytes, Unit: evidence.Bytes, Better: evidence.Lower, Headline: true,
			Tolerance: 0.1, LeastTolerance: 256 << 20, Noisy: true,
		},
		{Metric: evidence.CacheBytes, Unit: evidence.Bytes, Better: evidence.Lower, Headline: true},
		{Metric: evidence.HostBytes, Unit: evidence.Bytes, Better: evidence.Lower, Noisy: true},
		{Metric: evidence.ServedContext, Unit: evidence.Count},
	}},
}

func rate(metric evidence.Metric) evidence.Descriptor {
	return evidence.Descriptor{Metric: metric, Unit: "tokens/s", Better: evidence.Higher, Tolerance: 0.1, Noisy: true}
}

func headline(descriptor evidence.Descriptor) evidence.Descriptor {
	descriptor.Headline = true
	return descriptor
}

func plan(request stage.Request) ([]*stage.Job, error) {
	settings := readSettings(request.Config)
	var byDepth evidence.Descriptors
	for _, depth := range settings.shallower() {
		byDepth = append(byDepth, rate(evidence.PrefillTPS.AtDepth(depth)), rate(evidence.DecodeTPS.AtDepth(depth)))
	}
	context := int(settings.Context)
	if context == 0 {
		context = max(shallowPrompt, settings.deepest()) + int(settings.Tokens)
		context = max(context, contextOfOthers(request))
	}
	protocol := evidence.Fields{
		section: version, evidence.FieldDepths: display.Numbers(settings.Depths, ","), "context": strconv.Itoa(context),
		"tokens": strconv.Itoa(int(settings.Tokens)), "repeats": strconv.Itoa(int(settings.Repeats)),
	}
	return served.Jobs(request, section, func(_ *stage.Target, server engine.Server) stage.Job {
		return stage.Job{
			Quiet: true, PerHost: true, Limits: settings.Limits, Protocol: protocol, Metrics: byDepth,
			Measure: meter{server, settings, context}.measure,
		}
	})
}

// contextOfOthers is the most that the config's other server stages ask for. Asking for the same lets this stage
// share their load, and keeps its memory the same whether or not they run with it.
func contextOfOthers(request stage.Request) (context int) {
	for _, job := range request.Planned {
		if slices.Contains(job.Selectors, stage.All) {
			context = max(context, job.Context)
		}
	}
	return context
}

func readSettings(cfg *config.Config) Settings {
	s := Settings{Depths: []int{0, 4096}, Tokens: defaultTokens, Repeats: 3}
	cfg.Settings(section, &s)
	s.Depths = slices.Compact(slices.Sorted(slices.Values(s.Depths)))
	if !slices.Equal(s.Depths, []int{0}) {
		prompts := slices.DeleteFunc(slices.Clone(s.Depths), func(depth int) bool { return depth == 0 })
		haystack.CheckLengths(cfg, "stages.speed.depths", prompts)
	}
	if len(s.Depths) == 0 {
		s.Depths = []int{0} // The mistake is reported, and the other checks can go on.
	}
	if s.Repeats < 1 || s.Repeats > maxRepeats {
		cfg.Problemf("stages.speed.repeats", "write a number from 1 to %d", maxRepeats)
	}
	if s.Tokens < leastTokens {
		cfg.Problemf("stages.speed.tokens", "a shorter reply cannot be timed; write at least %d", leastTokens)
	}
	if least := s.deepest() + int(s.Tokens); cfg.Has("stages.speed.context") && int(s.Context) < least {
		cfg.Problemf("stages.speed.context", "the greatest depth and its reply take %d tokens; write at least that",
			least)
	}
	return s
}

func (s Settings) deepest() int { return s.Depths[len(s.Depths)-1] }

// shallower lists the depths whose metrics have the depth in their names.
func (s Settings) shallower() []int { return s.Depths[:len(s.Depths)-1] }
