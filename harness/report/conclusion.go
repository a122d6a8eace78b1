package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"census/harness/evidence"
	"census/harness/report/comparison"
)

// conclusion says in one sentence what a table comes to.
func conclusion(c *comparison.Comparison, t *comparison.Table) string {
	with := func(verdict evidence.Verdict) []*comparison.Row {
		return candidates(t, func(row *comparison.Row) bool { return row.Verdict == verdict })
	}
	all := candidates(t, func(*comparison.Row) bool { return true })
	referenceFails := slices.ContainsFunc(t.Rows, func(row *comparison.Row) bool {
		return row.Role == comparison.Reference && row.Verdict == evidence.VerdictFail
	})
	referenceErred := t.Rows[0].Role == comparison.Reference && t.Rows[0].Verdict == evidence.VerdictError
	var clauses []string
	switch {
	case referenceFails:
		clauses = append(clauses, "the reference itself fails, so look at that first")
	case referenceErred:
		clauses = append(clauses, "the reference could not be measured in full")
	case len(all) == 0:
		clauses = append(clauses, "there is no candidate here, so nothing is compared yet")
	}
	if passed := with(evidence.VerdictPass); len(passed) > 0 {
		clauses = append(clauses, passing(c, t, passed, len(all)))
	}
	for _, outcome := range []struct {
		verdict   evidence.Verdict
		one, many string
	}{
		{evidence.VerdictFail, "fails", "fail"},
		{evidence.VerdictError, "could not be measured in full", "could not be measured in full"},
		{evidence.VerdictProvisional, "passes only provisionally", "pass only provisionally"},
		{evidence.VerdictNotJudged, "is not judged", "are not judged"},
	} {
		if rows := with(outcome.verdict); len(rows) > 0 {
			clauses = append(clauses, named(rows)+" "+english.PluralWord(len(rows), outcome.one, outcome.many))
		}
	}
	if closest := closestOf(c, t); closest != nil && len(all) > 1 && len(with(evidence.VerdictNotJudged)) == len(all) {
		clauses = append(clauses, "the closest to the reference is "+closest.Label)
	}
	if len(c.Vary) > 0 && len(t.Pairs) > 0 {
		clauses = append(clauses, effectOfVarying(c, t))
	}
	return "In short: " + strings.Join(clauses, "; ") + "."
}

func passing(c *comparison.Comparison, t *comparison.Table, passed []*comparison.Row, of int) string {
	if len(passed) == 1 {
		return passed[0].Label + " passes"
	}
	text := fmt.Sprintf("%d of %d candidates pass", len(passed), of)
	if smallest := smallestOf(c, t); smallest != nil {
		text += fmt.Sprintf(", and the smallest of those is %s (%s)", smallest.Label, size(smallest.Bytes))
	}
	return text
}

func effectOfVarying(c *comparison.Comparison, t *comparison.Table) string {
	tested, moved := 0, 0
	for _, pair := range t.Pairs {
		ratio, paired := pair.Intervals[evidence.PPLRatio]
		if !paired {
			continue
		}
		tested++
		if !ratio.Holds(1) || !pair.Intervals[evidence.KLMean].Holds(0) {
			moved++
		}
	}
	varied := strings.Join(c.Vary, " and ")
	if tested == 0 {
		return "the effect of " + varied + " on KL and ppl could not be tested"
	}
	return fmt.Sprintf("KL or ppl differs beyond noise in %d of the %d %s tested",
		moved, tested, english.PluralWord(tested, "pair", "pairs"))
}

func candidates(t *comparison.Table, keep func(*comparison.Row) bool) []*comparison.Row {
	return slices.DeleteFunc(slices.Clone(t.Rows), func(row *comparison.Row) bool {
		return row.Role != comparison.Candidate || !keep(row)
	})
}

// named lists a few candidates, and counts many.
func named(rows []*comparison.Row) string {
	const few = 4
	if len(rows) > few {
		return fmt.Sprintf("%d candidates", len(rows))
	}
	var labels []string
	for _, row := range rows {
		labels = append(labels, row.Label)
	}
	return english.WordSeries(labels, "and")
}

// ranked are the candidates that may be recommended. Partial passes and varied protocols rank nothing.
func ranked(c *comparison.Comparison, t *comparison.Table) []*comparison.Row {
	if len(c.Vary) > 0 || brokenReference(t) {
		return nil
	}
	return candidates(t, func(row *comparison.Row) bool {
		_, scored := row.Metrics[evidence.KLMean]
		return scored && !row.Partial && !row.IsSuspect()
	})
}

// closestOf is nil where no candidate may be recommended.
func closestOf(c *comparison.Comparison, t *comparison.Table) *comparison.Row {
	if rows := ranked(c, t); len(rows) > 0 {
		return rows[0] // A table's rows are in order of KL.
	}
	return nil
}

// smallestOf is the smallest candidate that passes, or nil.
func smallestOf(c *comparison.Comparison, t *comparison.Table) (smallest *comparison.Row) {
	for _, row := range ranked(c, t) {
		if row.Verdict == evidence.VerdictPass && row.Bytes > 0 && (smallest == nil || isSmaller(row, smallest)) {
			smallest = row
		}
	}
	return smallest
}

func isSmaller(a, b *comparison.Row) bool {
	order, _ := comparison.CompareSize(a, b)
	return order < 0
}
