package report

import (
	"fmt"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

const (
	titleNeedleNLL    = "needle NLL"
	titleNeedleChange = "NLL change"
	titleNeedleKL     = "needle KL"
)

// needleColumns lays out scored retrieval, and names the metrics that it has given a column.
func needleColumns(t *comparison.Table) (columns []column, shown []evidence.Metric) {
	columns = []column{
		columnOf(titleNeedleNLL, true, t.Rows, metricCell(evidence.NeedleNLL)),
		columnOf(titleNeedleChange, true, t.Rows, func(row *comparison.Row) cell {
			if row.Needles == nil {
				return cell{}
			}
			return changeCell(row.Needles.Needles)
		}),
		columnOf(titleNeedleKL, true, t.Rows, metricCell(evidence.NeedleKL)),
		columnOf("matches to", true, t.Rows, matchedCell),
	}
	for i := range columns {
		columns[i].group = groupRetrieval
	}
	return columns, []evidence.Metric{evidence.NeedleNLL, evidence.NeedleKL}
}

func changeCell(needles stats.Needles) cell {
	change, paired := needles.Change[evidence.NeedleNLL]
	if !paired {
		return cell{}
	}
	c := cell{Text: nats(change.Value), Range: nats(change.Low) + " to " + nats(change.High)}
	if needles.Finding == stats.Worse {
		c.Tone = caution
	}
	return c
}

// nats writes a change in a code's NLL, of which a thousandth is of no account.
func nats(change float64) string { return fmt.Sprintf("%+.3f", change) }

func matchedCell(row *comparison.Row) cell {
	if row.Needles == nil || row.Needles.Finding == "" {
		return cell{}
	}
	depth, next := row.Needles.MatchedDepth()
	c := cell{Text: count(depth)}
	if depth == 0 {
		c.Text = "none"
	}
	if next != nil {
		c.Tone = caution
	}
	if failedGate(row, evidence.MatchedDepth) {
		c.Tone = bad
	}
	return c
}

const needlesNote = "needle NLL and KL are in nats per code; " +
	"a candidate matches to the greatest depth up to which it is no worse than the reference"

// needleLoss says where a row's scored retrieval stops matching the reference's.
func needleLoss(row *comparison.Row) string {
	if row.Needles == nil || row.Needles.Finding == "" {
		return ""
	}
	worseAt := slices.IndexFunc(row.Needles.ByDepth,
		func(at stats.NeedlesAtDepth) bool { return at.Finding == stats.Worse })
	_, next := row.Needles.MatchedDepth()
	switch {
	case worseAt >= 0:
		at := row.Needles.ByDepth[worseAt]
		return fmt.Sprintf("retrieval is worse than the reference's at depth %s: %s", count(at.Depth),
			describeChange(at.Needles))
	case row.Needles.Finding == stats.Worse:
		return "retrieval is worse than the reference's over all depths: " + describeChange(row.Needles.Needles)
	case next == nil:
		return ""
	case next.Finding == stats.NothingToLose:
		return fmt.Sprintf("retrieval cannot be compared at depth %s, where the reference finds no code",
			count(next.Depth))
	}
	return fmt.Sprintf("retrieval has too few haystacks to tell it from the reference's at depth %s", count(next.Depth))
}

func describeChange(needles stats.Needles) string {
	c := changeCell(needles)
	return fmt.Sprintf("%s nats per code (%s)", c.Text, c.Range)
}

// needleGrids gives scored retrieval by depth, and by position. Each figure has its 95% interval.
func needleGrids(profile *stats.NeedleProfile) (byDepth, byPosition []column) {
	var names []string
	var parts []stats.Needles
	for _, at := range profile.ByDepth {
		names, parts = append(names, count(at.Depth)), append(parts, at.Needles)
	}
	for _, at := range profile.ByPosition {
		names, parts = append(names, place(at.Position)), append(parts, at.Needles)
	}
	depths := len(profile.ByDepth)
	return needleGrid("depth", names[:depths], parts[:depths]), needleGrid("position", names[depths:], parts[depths:])
}

func place(position float64) string { return fmt.Sprintf("%.3g%%", 100*position) }

func needleGrid(title string, names []string, parts []stats.Needles) []column {
	withRange := func(intervals stats.Intervals, metric evidence.Metric, write func(float64) string) cell {
		interval, estimated := intervals[metric]
		if !estimated {
			return cell{}
		}
		return cell{
			Text: fmt.Sprintf("%s (%s to %s)", write(interval.Value), write(interval.Low), write(interval.High)),
		}
	}
	plain := func(value float64) string { return significant(value, 2) }
	points := func(share float64) string { return fmt.Sprintf("%+.0f", 100*share) }
	return filled(
		columnOf(title, false, names, func(name string) cell { return cell{Text: name} }),
		columnOf("hits", true, parts,
			func(n stats.Needles) cell { return cell{Text: count(n.Hits) + "/" + count(n.Cases)} }),
		columnOf("change in points", true, parts,
			func(n stats.Needles) cell { return withRange(n.Change, evidence.HitRate, points) }),
		columnOf(titleNeedleNLL, true, parts,
			func(n stats.Needles) cell { return withRange(n.Intervals, evidence.NeedleNLL, plain) }),
		columnOf(titleNeedleChange, true, parts,
			func(n stats.Needles) cell { return withRange(n.Change, evidence.NeedleNLL, nats) }),
		columnOf(titleNeedleKL, true, parts,
			func(n stats.Needles) cell { return withRange(n.Intervals, evidence.NeedleKL, plain) }),
		columnOf("finding", false, parts, func(n stats.Needles) cell { return cell{Text: string(n.Finding)} }),
	)
}
