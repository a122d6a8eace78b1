// Package explain finds out which tensors or settings cost a candidate its quality.
package explain

import (
	"context"
	"errors"
	"strconv"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/stage"
)

const section = string(evidence.StageExplain)

// Settings is stages.explain.
type Settings struct {
	config.Limits `yaml:",inline"`
	// Windows is how many of the corpus's windows each culprit is measured on. The search uses a quarter of them.
	Windows config.Count `yaml:"windows"`
}

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan}

func plan(request stage.Request) (jobs []*stage.Job, _ error) {
	cfg := request.Config
	var settings Settings
	cfg.Settings(section, &settings)
	_, listed := cfg.Stages[section]
	refusal := errors.New("explain needs a corpus, a GGUF reference and a GGUF candidate on engine llama.cpp; " +
		"`census diff` compares other weights")
	for _, cand := range request.Planned {
		if cand.Stage != evidence.StageCand {
			continue
		}
		job, err := newJob(request, cand, settings)
		if err != nil {
			refusal = err
		}
		if job == nil {
			continue
		}
		if listed {
			job.Selectors = append(job.Selectors, stage.All)
		}
		jobs = append(jobs, job)
	}
	if len(jobs) > 0 {
		return jobs, nil
	}
	if listed && len(cfg.Checkpoints) > 1 && len(cfg.Corpora) > 0 && cfg.ErrAt("engine") == nil {
		cfg.Problemf("stages."+section, "%v", refusal)
	}
	return nil, refusal
}

// newJob explains the loss that a cand job measures. It gives nil where the engines cannot exchange tensors.
func newJob(request stage.Request, cand *stage.Job, settings Settings) (*stage.Job, error) {
	reference := cand.Input.Checkpoint
	explainer, explains := request.Target(cand.Checkpoint).Engine.(engine.Explainer)
	if !explains || request.Target(reference).Name != request.Target(cand.Checkpoint).Name {
		return nil, nil
	}
	if model.FormatAt(string(reference.Path)) == model.Pack {
		return nil, errors.New(
			"explain puts the reference's tensors back, and a pack has none; name its file as the reference")
	}
	protocol, err := explainer.ExplainProtocol(cand.Checkpoint)
	if err != nil {
		return nil, err
	}
	if settings.Windows > 0 {
		protocol["windows"] = strconv.Itoa(int(settings.Windows))
	}
	measure := func(ctx context.Context, m *stage.Measurement) (err error) {
		if len(m.Second) == 0 {
			return evidence.Problemf(evidence.CauseBadInput,
				"explain puts the reference's tensors back, and %s is gone", reference.Path).
				Then("put the file back")
		}
		m.Result.Explanation, err = explainer.Explain(ctx, m.Session, engine.ExplainRequest{
			Corpus:         m.Corpus,
			Dump:           m.Dump,
			Reference:      reference,
			ReferenceFiles: m.Second,
			Windows:        int(settings.Windows),
		})
		return err
	}
	// A failed gate on the candidate then points here.
	judge := cand.Judge
	cand.Judge = func(result *evidence.Result, entry *evidence.Entry) {
		entry.Explainable = true
		if judge != nil {
			judge(result, entry)
		}
	}
	return &stage.Job{
		Stage: evidence.StageExplain, Selectors: []string{section}, Checkpoint: cand.Checkpoint, Second: &reference,
		Corpus: cand.Corpus, Needs: stage.NeedsGPU, Limits: settings.Limits, Protocol: protocol, Input: cand.Input,
		Trigger: &stage.Trigger{Job: cand, When: evidence.Entry.FailsKLGate, Description: "fails a KL gate"},
		Measure: measure, Judge: listCulprits,
	}, nil
}

func listCulprits(result *evidence.Result, entry *evidence.Entry) {
	if result.Explanation != nil {
		entry.Culprits = append([]evidence.Culprit{}, result.Explanation.Culprits...)
	}
}
