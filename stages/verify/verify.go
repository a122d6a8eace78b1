// Package verify asks whether a checkpoint's files are whole.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/stage"
)

const section = string(evidence.StageVerify)

// Settings is stages.verify.
type Settings struct {
	config.Limits `yaml:",inline"`
}

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan,
	Measures: stage.Measures{evidence.StageVerify: evidence.Describe(evidence.ChecksFailed)},
}

func plan(request stage.Request) ([]*stage.Job, error) {
	var settings Settings
	request.Config.Settings(section, &settings)
	var jobs []*stage.Job
	var refusal error
	for _, checkpoint := range request.Config.Checkpoints {
		target := request.Target(checkpoint)
		verifier, verifies := target.Engine.(engine.Verifier)
		if !verifies {
			if setting := "checkpoints." + checkpoint.Name + ".sha256"; target.Engine != nil &&
				request.Config.Has(setting) {
				request.Config.Problemf(setting, "engine %s has no verify stage to check this; remove it", target.Name)
			}
			refusal = fmt.Errorf("engine %s has no verifier; check the files under the engine that made them",
				target.Name)
			continue
		}
		protocol, inImage := verifier.VerifyProtocol()
		job := &stage.Job{
			Stage: evidence.StageVerify, Selectors: []string{stage.All, section},
			Checkpoint: checkpoint, Limits: settings.Limits, Protocol: protocol,
			Precondition: !inImage, // it then shares the read that hashes the files
			Outdated:     outdated,
			Measure:      func(ctx context.Context, m *stage.Measurement) error { return measure(ctx, verifier, m) },
			Judge:        func(result *evidence.Result, entry *evidence.Entry) { judge(checkpoint, result, entry) },
		}
		if inImage {
			job.Needs = stage.NeedsImage
		}
		jobs = append(jobs, job)
	}
	return jobs, refusal
}

func measure(ctx context.Context, verifier engine.Verifier, m *stage.Measurement) error {
	verification, err := verifier.Verify(ctx, m.Session)
	if err != nil {
		return err
	}
	m.Result.Checks, m.Result.Model, m.Result.Zeros = verification.Checks, verification.Model, verification.Zeros
	failed := slices.DeleteFunc(slices.Clone(verification.Checks), func(c evidence.Check) bool {
		return c.Outcome != evidence.Fail
	})
	m.Result.Metrics[evidence.ChecksFailed] = float64(len(failed))
	if len(failed) > 0 {
		return evidence.Problemf(evidence.CauseBadCheckpoint, "%s: %s", failed[0].Name, failed[0].Detail).
			Then("download or convert the checkpoint again")
	}
	return nil
}

func outdated(stored *evidence.Result, _ func(string) ([]byte, error)) error {
	lookedForZeros := slices.ContainsFunc(stored.Checks, func(c evidence.Check) bool {
		return c.Name == model.ZerosCheck
	})
	if stored.Model != nil && !lookedForZeros {
		return errors.New("the last result did not look for zero weights")
	}
	return nil
}

// judge applies accept_verify, which is an expectation and not a measurement.
func judge(checkpoint config.Checkpoint, result *evidence.Result, entry *evidence.Entry) {
	if result.Status == evidence.Error || len(result.Subject.Files) == 0 {
		return
	}
	weights := result.Subject.Files[0]
	switch actual := config.Digest(weights.SHA256); {
	case result.Status != evidence.Failed || checkpoint.AcceptVerify == "":
	case checkpoint.AcceptVerify != actual:
		entry.Notices = append(entry.Notices,
			fmt.Sprintf("accept_verify names another file; this one's SHA-256 is %s", actual))
	case slices.ContainsFunc(result.Subject.Files, func(f evidence.File) bool {
		return strings.HasPrefix(f.Role, evidence.RoleWeights+".")
	}):
		entry.Notices = append(entry.Notices, "accept_verify names one file, so it cannot vouch for the other shards")
	default:
		entry.Notices = append(entry.Notices, "accept_verify lets this file's FAIL pass: "+result.Problem.Message)
		entry.Status, entry.Problem = evidence.OK, nil
		entry.Metrics[evidence.ChecksFailed] = 0
	}
}
