// Package report prints comparisons and histories: to a terminal, as Markdown, CSV or JSON,
// and as a page. All of them draw on one model, from package comparison, and each
// keeps other people's text from being taken for markup.
package report

import (
	"encoding/json"
	"io"

	"census/harness/evidence"
	"census/harness/report/comparison"
	"census/harness/store"
)

// Run prints the table that ends a run, what went wrong in it, and its verdict.
func Run(w io.Writer, results store.Results, run *evidence.Run) error {
	s := newScreen(w)
	c := comparison.OfRun(results, run)
	s.tables(c, false)
	s.gap()
	for _, notice := range append(c.Unreadable, run.Notices...) {
		s.finding(finding{tone: quiet, text: notice})
	}
	verdict := string(run.Verdict)
	switch {
	case run.Interrupted:
		verdict += " (interrupted; run it again to measure what is missing)"
	case run.Verdict == evidence.VerdictNotJudged:
		verdict += " (no gate applies; add some under `gates:`)"
	case run.Verdict == evidence.VerdictProvisional:
		verdict += " (stopped early; run without --quick to confirm it)"
	}
	s.paragraph(toneOfVerdict(run.Verdict), "", "verdict: "+verdict)
	return s.flush(w)
}

// Terminal prints a comparison in 80 columns, or in more where the terminal has them.
func Terminal(w io.Writer, c *comparison.Comparison, detail bool) error {
	s := newScreen(w)
	s.tables(c, detail)
	return s.flush(w)
}

// JSON prints a comparison or a history whole.
func JSON(w io.Writer, model any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(model)
}
