package comparison

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/stats"
)

const noRecords = "the per-position records are not in the results folder"

// scored is a row with its per-position records, which are too large to hold for every row at once.
type scored struct {
	*Row
	positions []evidence.Position
}

func (b *builder) positions(it *item) []evidence.Position {
	if it == nil || it.result == nil || it.entry.Metrics[evidence.Positions] == 0 {
		return nil
	}
	content, err := it.folder.ReadArtifact(it.result, evidence.ArtifactPositions)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			b.note(err)
		}
		return nil
	}
	positions, err := evidence.DecodePositions(content)
	if err != nil {
		b.note(fmt.Errorf("%s is damaged: %w", it.folder.ArtifactPath(it.result, evidence.ArtifactPositions), err))
	}
	return positions
}

// estimate adds the intervals, marks and pairs of a table whose rows are in order.
func (b *builder) estimate(t *Table) {
	var against, above, first scored
	if row := t.row(b.Against); row != nil {
		against = scored{row, b.positions(row.items[0])}
	}
	references := map[*item][]evidence.Position{}
	positions := func(it *item) []evidence.Position {
		if it == nil || it.entry.Stage != evidence.StageRef {
			return b.positions(it)
		}
		if references[it] == nil {
			references[it] = b.positions(it)
		}
		return references[it]
	}
	pairAll := b.AllPairs && len(t.Rows) <= MaxPaired
	totals := map[*Row]*stats.Totals{}
	for _, row := range t.Rows {
		s := scored{row, positions(row.items[0])}
		if pairAll {
			// A pass that is too short is paired by its records, which says why it has no interval.
			totals[row], _ = stats.TotalsOf(s.positions)
		}
		row.Intervals, row.WithinNoise = stats.Intervals{}, map[evidence.Metric]string{}
		if _, hasKL := row.Metrics[evidence.KLMean]; hasKL {
			b.estimateScores(t, s, positions(b.referenceOf(row.items[0])))
			if len(b.Vary) == 0 {
				s.markTies(above)
			}
			above = s
		}
		t.estimateRetrieval(row)
		row.estimateRepeats()
		switch {
		case against.Row != nil:
			if row != against.Row && row.Role != Floor {
				t.Pairs = append(t.Pairs, against.pairWith(s))
			}
		case len(b.Vary) > 0 && first.Row != nil && row.sameCheckpoint(first.Row):
			t.Pairs = append(t.Pairs, first.pairWith(s))
		default:
			first = s
		}
	}
	if pairAll {
		b.pairAll(t, totals)
	}
	if len(b.Vary) == 0 {
		t.markBestForSize()
	}
}

func (b *builder) estimateScores(t *Table, s scored, reference []evidence.Position) {
	if len(s.positions) == 0 {
		s.NoInterval = noRecords
		return
	}
	if b.Detail {
		s.ByPosition = new(stats.KLByPosition(s.positions))
	}
	intervals, err := stats.IntervalsAgainst(reference, s.positions)
	if err != nil {
		s.NoInterval = err.Error()
	}
	maps.Copy(s.Intervals, intervals)
	if b.Spread || b.Detail {
		for metric, interval := range stats.Spread(s.positions) {
			s.Intervals[metric] = interval
			if _, stored := s.Metrics[metric]; !stored { // An earlier release stored no kl_p999.
				s.Metrics[metric] = interval.Value
			}
		}
	}
	if ratio, paired := intervals[evidence.PPLRatio]; paired && ratio.Holds(1) {
		s.WithinNoise[evidence.PPLRatio] = t.Reference
	}
}

// markTies notes where the ranking could as well be the other way round.
func (s scored) markTies(above scored) {
	differences, _ := stats.IntervalsBetween(above.positions, s.positions) // too little text marks nothing, and the row says so
	for _, metric := range []evidence.Metric{evidence.KLMean, evidence.Top1} {
		if difference, paired := differences[metric]; paired && difference.Holds(0) {
			s.WithinNoise[metric] = above.Label
		}
	}
}

// estimateRepeats gives an interval to each metric that was measured several times.
func (r *Row) estimateRepeats() {
	for _, it := range r.items {
		if it.result == nil {
			continue
		}
		for metric, samples := range it.result.Samples {
			if interval, estimated := stats.Repeats(samples); estimated {
				r.Intervals[NameInRow(it.entry.Stage, metric)] = interval
			}
		}
	}
}

func (t *Table) estimateRetrieval(row *Row) {
	if len(row.Cases) == 0 {
		return
	}
	row.Intervals[evidence.HitRate] = stats.HitRate(row.Cases)
	var against []evidence.Case
	for _, reference := range t.Rows {
		if row.Role == Candidate && reference.Role == Reference && len(reference.Cases) > 0 &&
			maps.Equal(reference.Varied, row.Varied) {
			against, row.Retrieval = reference.Cases, new(stats.CompareRetrieval(reference.Cases, row.Cases))
			if row.Retrieval.Gained != row.Retrieval.Lost && row.Retrieval.P >= stats.Alpha && row.Retrieval.CouldTell {
				row.WithinNoise[evidence.HitRate] = reference.Label
			}
			break
		}
	}
	if !row.Cases[0].IsScored() {
		return
	}
	row.Needles = stats.ProfileNeedles(against, row.Cases)
	maps.Copy(row.Intervals, row.Needles.Intervals)
	if change, paired := row.Needles.Change[evidence.NeedleNLL]; paired {
		row.Intervals[evidence.NeedleNLLChange] = change
	}
	if _, next := row.Needles.MatchedDepth(); row.Needles.Finding == stats.Worse ||
		next != nil && next.Finding == stats.Worse {
		delete(row.WithinNoise, evidence.HitRate) // The finer measure has told the two apart.
	}
}

// markBestForSize leaves out partial passes, whose KL is of other text, and files that failed or may be broken.
func (t *Table) markBestForSize() {
	rivals := slices.DeleteFunc(slices.Clone(t.Rows), func(row *Row) bool {
		_, hasKL := row.Metrics[evidence.KLMean]
		return row.Role != Candidate || !hasKL || row.Bytes == 0 || row.Partial || row.IsSuspect()
	})
	for _, row := range rivals {
		row.BestForSize = len(rivals) > 1 && !slices.ContainsFunc(rivals, func(rival *Row) bool {
			kl, own := rival.Metrics[evidence.KLMean], row.Metrics[evidence.KLMean]
			order, known := CompareSize(rival, row)
			// A row that may be the larger of two is not called the best for its size.
			return !known || order <= 0 && kl < own || order < 0 && kl == own
		})
	}
}

// IsSuspect is true of a row that failed, and of one that may be broken for all that is known.
func (r *Row) IsSuspect() bool {
	return r.Verdict == evidence.VerdictFail ||
		slices.ContainsFunc(r.Jobs, func(job Job) bool { return job.NotJudged != "" })
}
