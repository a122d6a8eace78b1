package ppl

import (
	"context"
	"fmt"
	"strings"

	"census/harness"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/stats"
)

// pass is one checkpoint's reading of one corpus.
type pass struct {
	scorer  engine.Scorer
	request engine.ScoreRequest
}

func (p pass) measure(ctx context.Context, job *harness.Job) error {
	p.request.Corpus, p.request.Dump = job.Corpus, job.Dump
	score, err := p.scorer.Score(ctx, job.Session, p.request)
	if err != nil {
		return err
	}
	metrics, err := p.metrics(job, score.Positions)
	if err != nil {
		return err
	}
	result := job.Result
	noteOtherTokenizer(job)
	result.Metrics, result.Scoring = metrics, &score.Scoring
	if score.Partial {
		result.Partial, result.Decided, result.StoppedOn = true, score.Decided, limits(p.request.StopOn)
	}
	job.Attach(evidence.ArtifactPositions, evidence.EncodePositions(score.Positions), false)
	if len(score.Passages) == 0 {
		return nil
	}
	return job.AttachJSON(evidence.ArtifactPassages, score.Passages, true)
}

func (p pass) metrics(job *harness.Job, positions []evidence.Position) (evidence.Metrics, error) {
	if p.request.Reference {
		return stats.Summarise(positions), nil
	}
	stored, err := job.ReadInput(evidence.ArtifactPositions)
	if err != nil {
		return nil, fmt.Errorf("read the reference's records: %w; run `census run ref --fresh`", err)
	}
	reference, err := evidence.DecodePositions(stored)
	if err != nil {
		return nil, err
	}
	return stats.Against(reference, positions)
}

// noteOtherTokenizer covers engines whose tokenizer is a file of its own. They refuse one that
// gives another token count, but their dump cannot show a subtler difference.
func noteOtherTokenizer(job *harness.Job) {
	if job.Input == nil {
		return
	}
	for _, change := range job.Input.Subject.Fields().Changes(job.Result.Subject.Fields()) {
		if strings.HasSuffix(change.Field, "/tokenizer.json") {
			job.Noticef("its tokenizer.json differs from the reference's; KL holds only if both give the same token ids")
		}
	}
}
