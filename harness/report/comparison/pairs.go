package comparison

import (
	"errors"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/stats"
)

// MaxPaired is the most rows that are all paired with each other, since pairs grow with the square of that.
const MaxPaired = 100

func (s scored) pairWith(to scored) Pair {
	return pair(s.Row, to.Row, func() (stats.Intervals, error) { return between(s.positions, to.positions) })
}

func between(from, to []evidence.Position) (stats.Intervals, error) {
	if len(from) == 0 || len(to) == 0 {
		return nil, errors.New(noRecords)
	}
	return stats.IntervalsBetween(from, to)
}

// pairAll reads the records again only for two rows that did not score the same tokens.
func (b *builder) pairAll(t *Table, totals map[*Row]*stats.Totals) {
	t.AllPairs = make([][]Pair, len(t.Rows))
	for i, to := range t.Rows {
		for _, from := range t.Rows[:i] {
			t.AllPairs[i] = append(t.AllPairs[i], pair(from, to, func() (stats.Intervals, error) {
				if intervals, same := totals[from].Between(totals[to]); same {
					return intervals, nil
				}
				return between(b.positions(from.items[0]), b.positions(to.items[0]))
			}))
		}
	}
}

// pair calls scores only where both rows were scored on the same text.
func pair(from, to *Row, scores func() (stats.Intervals, error)) Pair {
	p := Pair{From: from.Label, To: to.Label}
	if !sameQuestions(from, to) {
		p.NoInterval = "they were not measured on the same tokens"
		return p
	}
	if len(from.Cases) > 0 && len(to.Cases) > 0 {
		p.Retrieval = new(stats.CompareRetrieval(from.Cases, to.Cases))
		if to.Cases[0].IsScored() {
			p.Needles = new(stats.DescribeNeedles(from.Cases, to.Cases))
		}
	}
	for _, row := range []*Row{to, from} {
		if row.Scoring != nil {
			continue
		}
		if job := row.Job(ScoringStages...); job != nil && job.Problem != nil {
			p.NoInterval = row.Label + " could not be scored: " + job.Problem.Message
		} else if p.Retrieval == nil {
			p.NoInterval = row.Label + " has not been scored"
		}
		return p
	}
	var err error
	p.Intervals, err = scores()
	if err != nil {
		p.NoInterval = err.Error()
	}
	if from.Role == Reference || to.Role == Reference { // whose records hold no KL
		delete(p.Intervals, evidence.KLMean)
		delete(p.Intervals, evidence.Top1)
	}
	return p
}

// sameQuestions is false where a varied field may have moved the text under a position or a case.
func sameQuestions(a, b *Row) bool {
	return !slices.ContainsFunc(a.Varied.Changes(b.Varied), func(c evidence.Change) bool {
		return c.Field == evidence.FieldEngine || !evidence.IsTargetField(c.Field) && c.Field != evidence.FieldDump
	})
}
