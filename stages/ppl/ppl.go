// Package ppl measures perplexity, and how far each candidate's predictions are from the reference's.
package ppl

import (
	"cmp"
	"errors"
	"fmt"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/stage"
)

const (
	section    = "ppl"
	selectRef  = string(evidence.StageRef)
	selectCand = string(evidence.StageCand)

	defaultWorst = 5
	maxWorst     = 1000
)

// Settings is the part of stages.ppl that every engine shares. Each engine reads its own keys beside these.
type Settings struct {
	config.Limits `yaml:",inline"`
	// Worst is how many passages a candidate keeps.
	Worst config.Count `yaml:"worst"`
	// NoiseFloor also scores the reference against itself at another batch size.
	NoiseFloor bool `yaml:"noise_floor"`
}

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section: section, Settings: Settings{}, Selectors: []string{selectRef, selectCand}, Plan: plan,
	Measures: stage.Measures{
		evidence.StageRef:  evidence.Describe(evidence.PPL, evidence.NLL, evidence.Positions),
		evidence.StageCand: compared, evidence.StageFloor: compared,
	},
}

var compared = evidence.Describe(
	evidence.PPL, evidence.NLL, evidence.Positions, evidence.PPLRatio, evidence.KLMean, evidence.KLMedian,
	evidence.KLP90, evidence.KLP99, evidence.KLP999, evidence.KLMax, evidence.Top1, evidence.DPMean, evidence.DPRMS,
)

// planner makes the stage's jobs.
type planner struct {
	stage.Request
	settings Settings
	scorers  map[*stage.Target]engine.ScorePlan
}

func plan(request stage.Request) ([]*stage.Job, error) {
	cfg := request.Config
	reference, _ := cfg.Checkpoint(cfg.Reference)
	p := planner{request, Settings{Worst: defaultWorst}, map[*stage.Target]engine.ScorePlan{}}
	for _, checkpoint := range append([]config.Checkpoint{reference}, cfg.Checkpoints...) {
		if err := p.addScorer(request.Target(checkpoint)); err != nil {
			return nil, err
		}
	}
	if p.settings.Worst > maxWorst {
		cfg.Problemf("stages.ppl.worst", "at most %d passages are kept; ask for fewer", maxWorst)
	}
	if len(cfg.Corpora) == 0 {
		// A whole census without its main numbers would pass for a finished one.
		return nil, stage.Missing{Setting: "corpus", Why: "ref and cand need a text to score; give its path"}
	}
	var references, candidates []*stage.Job
	for i := range cfg.Corpora {
		ref := p.newJob(evidence.StageRef, selectRef, reference, &cfg.Corpora[i], nil)
		ref.Anchor, ref.DumpBytes = true, dumpGuess(p.scorers[request.Target(reference)].MaxPositions)
		references = append(references, ref)
		if p.settings.NoiseFloor {
			candidates = append(candidates, p.newJob(evidence.StageFloor, selectRef, reference, ref.Corpus, ref))
		}
	}
	// A checkpoint's passes run together, while its file is still in the page cache.
	for _, checkpoint := range cfg.Checkpoints {
		for _, ref := range references {
			if checkpoint.Name != cfg.Reference {
				candidates = append(candidates, p.newJob(evidence.StageCand, selectCand, checkpoint, ref.Corpus, ref))
			}
		}
	}
	return append(references, candidates...), nil
}

// addScorer has a target's engine read the section, unless it already has.
func (p *planner) addScorer(target *stage.Target) error {
	scorer, scores := target.Engine.(engine.Scorer)
	if !scores {
		refusal := fmt.Errorf(
			"engine %s cannot measure perplexity or KL, because the OpenAI routes give no probabilities "+
				"for a prompt's tokens; use engine llama.cpp or halogen", target.Name)
		if _, listed := p.Config.Stages[section]; listed && target.Engine != nil {
			p.Config.Problemf("stages.ppl", "%v", refusal)
		}
		return refusal
	}
	if _, done := p.scorers[target]; !done {
		p.scorers[target] = scorer.PlanScore(func(own any) { p.Config.Settings(section, &p.settings, own) }, p.Quick)
	}
	return nil
}

func (p *planner) newJob(
	kind evidence.Stage, selector string, checkpoint config.Checkpoint, corpus *config.Corpus, input *stage.Job,
) *stage.Job {
	scorer := p.scorers[p.Target(checkpoint)]
	request := engine.ScoreRequest{
		Worst: int(p.settings.Worst), Reference: input == nil, OtherBatch: kind == evidence.StageFloor,
	}
	if p.Quick && kind == evidence.StageCand {
		request.StopOn = judge.GatesFor(p.Config.Gates, kind)
	}
	job := &stage.Job{
		Stage: kind, Selectors: []string{stage.All, selector}, Checkpoint: checkpoint, Corpus: corpus,
		Needs: stage.NeedsGPU, Limits: p.settings.Limits, Protocol: scorer.Protocol, StopOn: limits(request.StopOn),
		Input: input, Measure: pass{scorer, request}.measure,
	}
	if _, gated := judge.GatesFor(p.Config.Gates, kind)[evidence.KLP999]; gated && input != nil {
		job.Outdated = lacksTail
	}
	return job
}

// lacksTail lets a gate on kl_p999 be decided where the stored result is of a release that did not have it.
func lacksTail(stored *evidence.Result, _ func(string) ([]byte, error)) error {
	_, scored := stored.Metrics[evidence.KLMean]
	if _, has := stored.Metrics[evidence.KLP999]; scored && !has {
		return errors.New("the last result has no kl_p999, which a gate needs")
	}
	return nil
}

func limits(gates map[evidence.Metric]config.Gate) evidence.Fields {
	var all []evidence.Limit
	for metric, gate := range gates {
		all = append(all, judge.LimitsOf(evidence.StageCand, metric, gate)...)
	}
	return judge.StoppedOn(all...)
}

// dumpGuess errs low, since it may stop a census: English runs to four or five bytes a token,
// half of them may be scored, and each takes over a kilobyte.
func dumpGuess(maxPositions int64) func(int64) int64 {
	const bytesPerPosition, corpusBytesPerPosition = 1000, 10
	return func(corpusBytes int64) int64 {
		positions := corpusBytes / corpusBytesPerPosition
		return bytesPerPosition * min(positions, cmp.Or(maxPositions, positions))
	}
}
