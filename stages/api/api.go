package api

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/stage"
	"census/stages/internal/served"
)

// Settings is stages.api.
type Settings struct {
	config.Limits `yaml:",inline"`

	// Embeddings asks for them even where that takes another model load.
	Embeddings bool `yaml:"embeddings"`
	// Generation is false for a model that only embeds.
	Generation bool `yaml:"generation"`
	// ReloadTo names the checkpoint that check 31 loads, and allows checks 30 and 31 on a running server.
	ReloadTo string `yaml:"reload_to"`
	// BadInput allows the checks that can harm a running server. One that census starts always gets them.
	BadInput bool `yaml:"bad_input"`
	// Accept lists checks whose failure is known and does not fail the run. It never covers check 29.
	Accept []int `yaml:"accept"`
	// RequestTimeout is how long a reply may take before it counts as a hang.
	RequestTimeout config.Duration `yaml:"request_timeout"`
}

const (
	section = "api"
	// checksVersion is raised by hand whenever a check or its texts change.
	checksVersion = "2"
)

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan,
	Measures: stage.Measures{section: evidence.Describe(evidence.ChecksFailed, evidence.CosineDrift)},
}

func plan(request stage.Request) ([]*stage.Job, error) {
	cfg := request.Config
	reference, _ := cfg.Checkpoint(cfg.Reference)
	remote := request.Target(reference).IsRemote()
	settings := Settings{Generation: true, BadInput: !remote, RequestTimeout: config.Duration(5 * time.Minute)}
	cfg.Settings(section, &settings)
	settings.check(cfg, remote)
	protocol := evidence.Fields{
		"checks":     checksVersion,
		"embeddings": strconv.FormatBool(settings.Embeddings),
		"generation": strconv.FormatBool(settings.Generation),
		"reload":     strconv.FormatBool(settings.ReloadTo != ""),
	}
	if !settings.BadInput {
		protocol["bad_input"] = "false" // without this field, a result has had every check
	}
	// Only a server that the user describes can load a second checkpoint, or may embed unasked.
	_, userServer := request.Target(reference).Engine.(engine.UserServer)
	var second *config.Checkpoint
	if checkpoint, named := cfg.Checkpoint(settings.ReloadTo); named && userServer {
		second = &checkpoint
	}
	jobs, err := served.Jobs(request, section, func(_ *stage.Target, server engine.Server) stage.Job {
		return stage.Job{
			Limits: settings.Limits, Protocol: protocol, Second: second,
			Measure: examiner{server, settings, second}.measure, Outdated: outdated, Judge: settings.judge,
		}
	})
	// Candidates depend on the reference only for its embeddings.
	i := slices.IndexFunc(jobs, func(t *stage.Job) bool { return t.Checkpoint.Name == cfg.Reference })
	if i >= 0 && (settings.Embeddings || userServer) {
		for _, candidate := range slices.Concat(jobs[:i], jobs[i+1:]) {
			candidate.Input, candidate.InputOptional = jobs[i], true
		}
	}
	return jobs, err
}

func (s *Settings) check(cfg *config.Config, remote bool) {
	s.Embeddings = s.Embeddings || !s.Generation
	switch second, known := cfg.Checkpoint(s.ReloadTo); {
	case s.ReloadTo == "":
	case !known:
		cfg.Problemf("stages.api.reload_to", "no checkpoint is called %q; name one under `checkpoints`", s.ReloadTo)
	case second.Path.Remote():
		cfg.Problemf("stages.api.reload_to",
			"a server cannot load %q from the Hub; name a checkpoint with a local path", s.ReloadTo)
	}
	if slices.ContainsFunc(s.Accept, func(number int) bool { return number < 1 || number > len(checks) }) {
		cfg.Problemf("stages.api.accept", "list checks by their numbers, from 1 to %d", len(checks))
	}
	if !s.BadInput && !remote {
		cfg.Problemf("stages.api.bad_input", "a server that census starts always gets bad input; remove this")
	}
	if s.RequestTimeout == 0 {
		cfg.Problemf("stages.api.request_timeout", "no reply could come in no time; remove this to get the default")
	}
}

// failedChecks lists by number the checks that failed. A result holds every check, in order.
func failedChecks(results []evidence.Check) (numbers []int) {
	for i, result := range results {
		if result.Outcome == evidence.Fail {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

// survivalOf returns check 29 of a result. It is zero for a result that ended before its checks were stored.
func survivalOf(results []evidence.Check) evidence.Check {
	if len(results) < survivalCheck {
		return evidence.Check{}
	}
	return results[survivalCheck-1]
}

func problemOf(results []evidence.Check, failed []int) *evidence.Problem {
	problem := evidence.Problemf(evidence.CauseChecksFailed, "the server failed checks [%s]",
		display.Numbers(failed, ", "))
	switch survival := survivalOf(results); {
	case survival.Outcome == evidence.Fail:
		problem.Message += ": " + survival.Detail
		return problem.Then("check %d holds the request, and cannot be accepted; fix the server, "+
			"and restart it if census did not start it", survivalCheck)
	case survival.Detail == noRoute:
		problem.Message += ", and served no valid request"
		return problem.Then("no failure can be accepted until it does; its log should say why")
	}
	return problem.Then("the result gives the request that shows each; " +
		"list any that you can live with in stages.api.accept")
}

// outdated explains why a stored result must be measured again, or returns nil. An older census gave only
// a warning when the server stopped serving after bad input, and took its later errors for refusals.
func outdated(stored *evidence.Result, _ func(string) ([]byte, error)) error {
	if survivalOf(stored.Checks).Outcome != evidence.Warning {
		return nil
	}
	return errors.New("the server stopped serving after bad input, which is now a failure")
}

// judge lets accepted failures pass. They stay in the result, which holds what was measured.
func (s Settings) judge(result *evidence.Result, entry *evidence.Entry) {
	failed := failedChecks(result.Checks)
	left := slices.DeleteFunc(slices.Clone(failed), func(number int) bool {
		// Once a server stops serving, the checks that are left never run, so a pass would mean nothing.
		return number != survivalCheck && slices.Contains(s.Accept, number)
	})
	if len(left) == len(failed) || result.Status != evidence.Failed {
		return
	}
	if survivalOf(result.Checks).Detail == noRoute {
		return // a server that is already dead fails hardly any check, because hardly any applies
	}
	entry.Notices = append(entry.Notices,
		fmt.Sprintf("stages.api.accept covers %d of the %d failed checks", len(failed)-len(left), len(failed)))
	entry.Metrics = maps.Clone(entry.Metrics)
	entry.Metrics[evidence.ChecksFailed] = float64(len(left))
	entry.Problem = problemOf(result.Checks, left)
	if len(left) == 0 {
		entry.Status, entry.Problem = evidence.OK, nil
	}
}
