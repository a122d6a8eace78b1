package kl

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"census/harness/evidence"
	"census/harness/kl/dump"
	"census/harness/kl/kernel"
)

// contextTokens is how much of the text before it a passage quotes.
const contextTokens = 32

// Run calls score with lists of sequences until the pass is complete or its gates are decided.
// score returns once it has given Reduce every row of those sequences.
func (p *Pass) Run(score func(sequences []int) error) (Score, error) {
	scored, decided, err := p.untilDecided(score)
	if err != nil {
		return Score{}, err
	}
	outcome, err := p.finish(scored)
	outcome.Decided = decided
	return outcome, err
}

// finish gathers the records of the sequences that were scored, which are given in ascending order.
func (p *Pass) finish(sequences []int) (Score, error) {
	score := Score{
		Differences: p.differences,
		Partial:     len(sequences) < len(p.dump.Sequences),
		Scoring: evidence.Scoring{
			Sequences: len(sequences), Text: evidence.Fields{"tokens": strconv.Itoa(p.dump.CorpusTokens)},
		},
	}
	if p.request.Needles { // Such a pass has no gates to stop on, so it is complete.
		score.Greedy = p.greedy
	}
	if p.request.Reference {
		score.Positions = p.positions
		return score, p.dump.Close()
	}
	form := p.estimate(sequences)
	var scored []int
	clipped := 0
	for _, sequence := range sequences {
		for n := p.first[sequence]; n < p.first[sequence+1]; n++ {
			p.positions[n].KL = form.kl(&p.comparisons[n])
			score.Positions, scored = append(score.Positions, p.positions[n]), append(scored, n)
			clipped += int(p.comparisons[n].clipped)
		}
	}
	mean := "r - 1 - ln r"
	if form.needsDirect() {
		mean = "-ln r"
	}
	score.Scoring.Estimator = fmt.Sprintf("exact top %d, and %d samples of the tail by %s",
		dump.HeadSize, dump.SampleSize, mean)
	score.Scoring.LowerBound = clipped > 0
	if clipped > 0 {
		score.Scoring.Estimator += fmt.Sprintf("; a lower bound, since llama-perplexity clipped %d kept tokens",
			clipped)
		score.Scoring.Text["clipped_kept_tokens"] = strconv.Itoa(clipped)
	}
	var err error
	score.Passages, err = p.worst(scored)
	return score, err
}

func (p *Pass) estimate(sequences []int) (form estimate) {
	for _, sequence := range sequences {
		for n := p.first[sequence]; n < p.first[sequence+1]; n++ {
			form.add(&p.comparisons[n])
		}
	}
	return form
}

// worst quotes the positions of highest KL. A candidate that differs nowhere has none.
func (p *Pass) worst(scored []int) ([]evidence.Passage, error) {
	slices.SortStableFunc(scored, func(a, b int) int { return cmp.Compare(p.positions[b].KL, p.positions[a].KL) })
	var passages []evidence.Passage
	var record dump.Record
	for _, n := range scored[:min(len(scored), p.request.Worst)] {
		position := p.positions[n]
		if position.KL <= 0 {
			break
		}
		if err := p.dump.Read(n, &record); err != nil {
			return nil, err
		}
		tokens, offset := p.dump.Sequences[position.Sequence].Tokens, int(position.Offset)
		passages = append(passages, evidence.Passage{
			Sequence: position.Sequence, Offset: position.Offset, KL: float64(position.KL),
			Context:      p.vocabulary.Text(tokens[max(0, offset-contextTokens):offset]...),
			Target:       p.vocabulary.Text(tokens[offset]),
			ReferenceTop: p.choices(record.Head, logSumExp(record.Head, record.Tail)),
			CandidateTop: p.choices(p.comparisons[n].top[:], 0),
		})
	}
	return passages, nil
}

func (p *Pass) choices(entries []kernel.Entry, total float64) (likeliest []evidence.Choice) {
	for _, entry := range entries[:min(len(entries), choices)] {
		likeliest = append(likeliest,
			evidence.Choice{Text: p.vocabulary.Text(entry.Token), Probability: math.Exp(float64(entry.Logit) - total)})
	}
	return likeliest
}
