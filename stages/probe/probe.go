// Package probe loads a checkpoint and finds out at which context lengths it works, and how fast.
package probe

import (
	"cmp"
	"encoding/json"
	"maps"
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

// Settings is stages.probe.
type Settings struct {
	config.Limits `yaml:",inline"`

	// Lengths are contexts in tokens: the prompt, its template and the room for a reply.
	Lengths []int `yaml:"lengths"`
	// Required are lengths at which the code must be retrieved. They are tried whether or not Lengths has them.
	Required []int `yaml:"required"`
	// Repeats is how many times each prefill is timed.
	Repeats config.Count `yaml:"repeats"`
	// MaxTokens is the budget for a reply, thinking included.
	MaxTokens config.Count `yaml:"max_tokens"`
}

const (
	section = "probe"
	// probeVersion is raised by hand whenever the prompts or the scoring change.
	probeVersion = "4"
	maxRepeats   = 100
)

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan,
	Measures: stage.Measures{section: evidence.Describe(evidence.ChecksFailed)},
}

func plan(request stage.Request) ([]*stage.Job, error) {
	cfg := request.Config
	settings := Settings{Lengths: []int{4096, 32768}, Repeats: 3, MaxTokens: 512}
	cfg.Settings(section, &settings)
	settings.check(cfg)
	protocol := evidence.Fields{
		"probe":      probeVersion,
		"lengths":    display.Numbers(settings.Lengths, ","),
		"repeats":    strconv.Itoa(int(settings.Repeats)),
		"max_tokens": strconv.Itoa(int(settings.MaxTokens)),
	}
	return served.Jobs(request, section, func(_ *stage.Target, server engine.Server) stage.Job {
		return stage.Job{
			Quiet: true, Limits: settings.Limits, Protocol: protocol, Measure: prober{server, settings}.measure,
			Judge:   settings.judge,
			Context: slices.Max(append([]int{0}, settings.Lengths...)),
		}
	})
}

func (s *Settings) check(cfg *config.Config) {
	if len(s.Required) > 0 {
		s.Required = haystack.CheckLengths(cfg, "stages.probe.required", s.Required)
	}
	s.Lengths = haystack.CheckLengths(cfg, "stages.probe.lengths", slices.Concat(s.Lengths, s.Required))
	if s.Repeats < 1 || s.Repeats > maxRepeats {
		cfg.Problemf("stages.probe.repeats", "write a number from 1 to %d", maxRepeats)
	}
	if s.MaxTokens == 0 {
		cfg.Problemf("stages.probe.max_tokens", "a reply needs some tokens; remove this to get the default")
	}
}

// judge fails a result that does not retrieve at a required length.
func (s Settings) judge(result *evidence.Result, entry *evidence.Entry) {
	var details Details
	if result.Status == evidence.Error || json.Unmarshal(result.Details, &details) != nil {
		return
	}
	unmet := slices.DeleteFunc(slices.Clone(s.Required), func(tokens int) bool {
		return slices.ContainsFunc(details.Lengths, func(l Length) bool {
			return l.Tokens == tokens && l.Outcome == evidence.Hit
		})
	})
	if len(unmet) == 0 {
		return
	}
	entry.Status, entry.Metrics = evidence.Failed, maps.Clone(entry.Metrics)
	entry.Metrics[evidence.ChecksFailed] += float64(len(unmet))
	entry.Problem = cmp.Or(entry.Problem,
		evidence.Problemf(evidence.CauseChecksFailed, "the code was not retrieved at a required length: %s",
			display.Numbers(unmet, ",")).
			Then("serve it at a shorter context, or change stages.probe.required"))
}
