package niah

import (
	"context"
	"slices"
	"strconv"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/kl"
	"census/harness/kl/dump"
	"census/harness/stage"
)

// scoredVersion is raised by hand whenever the conversations change.
const scoredVersion = "scored 1"

// scored is retrieval by a scorer, which reads many questions with their answers in one pass over a haystack.
type scored struct {
	scorer   engine.ScorePlan
	settings Settings
}

func (s scored) newJob() *stage.Job {
	protocol := s.scorer.Protocol.With(evidence.Fields{
		"battery": scoredVersion, "haystacks": strconv.Itoa(int(s.settings.Haystacks)),
	})
	return &stage.Job{Stage: evidence.StageNiah, Needs: stage.NeedsGPU, Protocol: protocol, Measure: s.measure}
}

// dumpBytes allows for codes of six tokens.
func (s scored) dumpBytes(int64) (bytes int64) {
	for _, depth := range s.settings.Depths {
		bytes += int64(s.settings.Haystacks) * int64(4*depth+6*maxQuestions*dump.RecordBytes)
	}
	return bytes
}

// measure reads the reference's tokens from its dump. With no such dump it writes conversations of its own, as a
// reference does.
func (s scored) measure(ctx context.Context, m *stage.Measurement) error {
	var reference, cases []evidence.Case
	if m.Input != nil && m.Input.Scoring != nil && m.Input.Scoring.Dump != "" {
		reference, cases = m.Input.Cases, slices.Clone(m.Input.Cases)
	}
	compose := func(ctx context.Context, tokenizer engine.Tokenizer, limit int) (sequences []dump.Sequence, err error) {
		c := composer{Measurement: m, tokenizer: tokenizer, positions: s.settings.Positions}
		deepest := slices.Max(s.settings.Depths)
		if limit > 0 && deepest > limit {
			return nil, nameDepth(&engine.ContextError{Limit: limit}, deepest, 0)
		}
		if c.filler, err = readFiller(m.Corpus, deepest); err != nil {
			return nil, err
		}
		sequences, cases, err = c.compose(ctx, s.settings.Depths, int(s.settings.Haystacks))
		return sequences, err
	}
	score, err := s.scorer.Score(ctx, m.Session,
		engine.ScoreRequest{Dump: m.Dump, Reference: reference == nil, Compose: compose})
	if err != nil {
		return err
	}
	if !fill(cases, score) {
		return evidence.Problemf(evidence.CauseBadOutput, "the scored tokens do not match the codes").
			Then("run `census run niah --fresh`")
	}
	if err := record(m, cases, nil, nil); err != nil {
		return err
	}
	m.Result.Scoring = &score.Scoring
	addMetrics(m.Result.Metrics, reference, cases)
	return nil
}

// fill gives each case the outcome of its code, which is one unbroken stretch of scored tokens.
func fill(cases []evidence.Case, score kl.Score) (complete bool) {
	if len(score.Greedy) != len(score.Positions) {
		return false
	}
	current := -1
	for i, p := range score.Positions {
		if i == 0 || p.Sequence != score.Positions[i-1].Sequence || p.Offset != score.Positions[i-1].Offset+1 {
			current++
			if current == len(cases) {
				return false
			}
			c := &cases[current]
			c.Outcome, c.Tokens, c.NLL, c.KL = evidence.Hit, 0, 0, 0
		}
		c := &cases[current]
		c.Tokens, c.NLL, c.KL = c.Tokens+1, c.NLL+float64(p.NLL), c.KL+float64(p.KL)
		if !score.Greedy[i] {
			c.Outcome = evidence.Miss
		}
	}
	return current == len(cases)-1
}

func addMetrics(metrics evidence.Metrics, reference, cases []evidence.Case) {
	var nll, divergence, change float64
	for i, c := range cases {
		nll, divergence = nll+c.NLL, divergence+c.KL
		if reference != nil {
			change += c.NLL - reference[i].NLL
		}
	}
	count := float64(len(cases))
	metrics[evidence.NeedleNLL] = nll / count
	if reference == nil {
		return
	}
	matched, _ := stats.ProfileNeedles(reference, cases).MatchedDepth()
	metrics[evidence.NeedleKL], metrics[evidence.NeedleNLLChange] = divergence/count, change/count
	metrics[evidence.MatchedDepth] = float64(matched)
}
