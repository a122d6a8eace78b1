package ppl

import (
	"context"
	"fmt"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/stage"
)

// pass is one checkpoint's reading of one corpus.
type pass struct {
	scorer  engine.ScorePlan
	request engine.ScoreRequest
}

func (p pass) measure(ctx context.Context, m *stage.Measurement) error {
	p.request.Corpus, p.request.Dump = m.Corpus, m.Dump
	score, err := p.scorer.Score(ctx, m.Session, p.request)
	if err != nil {
		return err
	}
	metrics, err := p.metrics(m, score.Positions)
	if err != nil {
		return err
	}
	result := m.Result
	result.Metrics, result.Scoring, result.Differences = metrics, &score.Scoring, score.Differences
	if score.Partial {
		result.Partial, result.Decided, result.StoppedOn = true, score.Decided, limits(p.request.StopOn)
	}
	m.Attach(evidence.ArtifactPositions, evidence.EncodePositions(score.Positions), false)
	if len(score.Passages) == 0 {
		return nil
	}
	return m.AttachJSON(evidence.ArtifactPassages, score.Passages, true)
}

func (p pass) metrics(m *stage.Measurement, positions []evidence.Position) (evidence.Metrics, error) {
	if p.request.Reference {
		return stats.Summarise(positions), nil
	}
	stored, err := m.ReadInput(evidence.ArtifactPositions)
	if err != nil {
		return nil, fmt.Errorf("read the reference's records: %w; run `census run ref --fresh`", err)
	}
	reference, err := evidence.DecodePositions(stored)
	if err != nil {
		return nil, err
	}
	return stats.Against(reference, positions)
}
