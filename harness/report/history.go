package report

import (
	"fmt"
	"io"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

const minuteLayout = "2006-01-02 15:04"

// History prints a line a step, and under it what went wrong and what changed. It pads its own columns,
// since a table could not hold those lines, and thousands of steps must print at once.
func History(w io.Writer, h *comparison.History) error {
	s := NewSheet(w)
	for _, series := range h.Series {
		s.Heading(titleOfSeries(series))
		columns := historyColumns(series)
		widths := make([]int, len(columns))
		for i, c := range columns {
			widths[i] = c.width()
		}
		line := func(cellOf func(column) cell) {
			var parts []string
			for i, c := range columns {
				next, width := cellOf(c), widths[i]
				if !c.Numeric {
					width = -width
				}
				parts = append(parts, s.paint(next.Tone, fmt.Sprintf("%*s", width, display.Line(next.Text))))
			}
			s.out.WriteString(strings.TrimRight("  "+strings.Join(parts, "  "), " ") + "\n")
		}
		line(func(c column) cell { return cell{Text: c.Title, Tone: quiet} })
		for i, step := range series.Steps {
			line(func(c column) cell { return c.Cells[i] })
			for _, problem := range step.Problems {
				s.paragraph(caution, "    problem: ", problem)
			}
			if len(step.Changes) > 0 {
				s.paragraph(caution, "    changed: ", changes(step.Changes))
			}
		}
	}
	return s.Flush()
}

func titleOfSeries(series *comparison.Series) string {
	title := series.Checkpoint
	if series.Corpus != "" {
		title += " on " + series.Corpus
	}
	if series.Earlier > 0 {
		title += fmt.Sprintf(" (last %d of %s steps)", len(series.Steps), count(series.Earlier+len(series.Steps)))
	}
	return title
}

// briefHeadlines keeps a step on one line of a terminal. A metric with no title is left out, since it cannot drift.
var briefHeadlines = []struct {
	title  string
	metric evidence.Metric
}{
	{titleNeedleNLL, evidence.NeedleNLL},
	{"", evidence.NeedleKL},
	{"prefill", comparison.NameInRow(evidence.StageSpeed, evidence.PrefillTPS)},
	{"decode", comparison.NameInRow(evidence.StageSpeed, evidence.DecodeTPS)},
	{"memory", comparison.NameInRow(evidence.StageSpeed, evidence.PeakBytes)},
	{"", comparison.NameInRow(evidence.StageSpeed, evidence.LoadSeconds)},
	{"", comparison.NameInRow(evidence.StageSpeed, evidence.CacheBytes)},
}

func historyColumns(series *comparison.Series) []column {
	rows := make([]*comparison.Row, len(series.Steps))
	for i, step := range series.Steps {
		rows[i] = &comparison.Row{
			Metrics: step.Metrics, Descriptors: step.Descriptors,
			Scoring: &evidence.Scoring{LowerBound: step.LowerBound},
		}
	}
	columns := []column{
		columnOf("when (UTC)", false, series.Steps, func(step comparison.Step) cell {
			return cell{Text: step.Started.UTC().Format(minuteLayout)}
		}),
		columnOf("run", false, series.Steps, func(step comparison.Step) cell {
			return cell{Text: step.Run[strings.LastIndexByte(step.Run, '-')+1:]}
		}),
		columnOf("ppl", true, rows, metricCell(evidence.PPL)),
		columnOf(titleKL, true, rows, metricCell(evidence.KLMean)),
		columnOf(titleTop1, true, rows, metricCell(evidence.Top1)),
		columnOf(titleRetrieval, true, rows, retrievalCell),
	}
	var known []evidence.Metric
	for _, brief := range briefHeadlines {
		known = append(known, brief.metric)
		if brief.title != "" {
			columns = append(columns, columnOf(brief.title, true, rows, metricCell(brief.metric)))
		}
	}
	return filled(append(append(columns, headlineColumns(rows, known...)...),
		columnOf("status", false, series.Steps, func(step comparison.Step) cell {
			c := cellOfStatus(step.Status)
			switch {
			case step.Drifted:
				c.Text = "DRIFT"
			case step.Status == evidence.OK && step.Partial:
				c = cell{Text: "partial", Tone: caution}
			case step.Status == evidence.OK:
				c.Text = string(evidence.OK)
			}
			return c
		}),
	)...)
}
