package report

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

var shownPercentiles = []struct {
	metric evidence.Metric
	title  string
}{{evidence.KLMedian, "median KL"}, {evidence.KLP99, "99% KL"}, {evidence.KLP999, "99.9% KL"}}

const titleRMS = "RMS Δp"

// percentileColumns keeps a column whose figures all rest on too few positions, so that a reader sees why they lack.
func percentileColumns(t *comparison.Table) (columns []column) {
	for _, p := range shownPercentiles {
		columns = append(columns, columnOf(p.title, true, t.Rows, func(row *comparison.Row) cell {
			if isUnsteady(row, p.metric) {
				return cell{Text: "too few", Tone: quiet}
			}
			return metricCell(p.metric)(row)
		}))
	}
	return columns
}

func isUnsteady(row *comparison.Row, metric evidence.Metric) bool {
	_, scored := row.Metrics[evidence.KLMean]
	return scored && !stats.Steady(metric, row.Metrics[evidence.Positions])
}

// rmsCell is in percent, as llama-perplexity prints it.
func rmsCell(row *comparison.Row) cell {
	c := metricCell(evidence.DPRMS)(row)
	write := func(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }
	if c.Text != "" {
		c.Text = write(row.Metrics[evidence.DPRMS])
	}
	if interval := row.Intervals[evidence.DPRMS]; c.Range != "" {
		c.Range = write(interval.Low) + " to " + write(interval.High)
	}
	return c
}

// spreadGrid is nil where no row has a KL.
func spreadGrid(t *comparison.Table) []column {
	columns := filled(append(percentileColumns(t), columnOf(titleRMS, true, t.Rows, rmsCell))...)
	if len(columns) == 0 {
		return nil
	}
	return append([]column{columnOf("spread", false, t.Rows, nameCell)}, columns...)
}

// spreadNotes explain the columns of percentiles and of RMS Δp.
func spreadNotes(t *comparison.Table) (notes []note) {
	if spreadGrid(t) == nil {
		return nil
	}
	notes = append(notes, note{Text: "99% KL is exceeded at one position in 100, and 99.9% KL at one in 1,000. " +
		"RMS Δp is the root mean square change in the probability of the true token."})
	var unsteady []string
	for _, p := range shownPercentiles {
		if slices.ContainsFunc(t.Rows, func(row *comparison.Row) bool { return isUnsteady(row, p.metric) }) {
			unsteady = append(unsteady, p.title)
		}
	}
	if len(unsteady) > 0 {
		notes = append(notes, note{Text: fmt.Sprintf(
			"Too few positions were scored for %s: a percentile needs %d beyond it.",
			english.WordSeries(unsteady, "and"), stats.LeastBeyond)})
	}
	return notes
}
