package report

import (
	"encoding/json"
	"io"
	"slices"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/evidence/store"
	"census/harness/report/comparison"
)

// Run prints the table that ends a run, what went wrong in it, and its verdict.
func Run(w io.Writer, results store.Results, run *evidence.Run) error {
	s := NewSheet(w)
	c := comparison.OfRun(results, run)
	s.tables(c, false)
	s.Gap()
	s.notices(c, run)
	verdict := string(run.Verdict)
	switch {
	case run.Interrupted:
		verdict += " (interrupted; run it again to measure what is missing)"
	case run.Verdict == evidence.VerdictNotJudged && (run.Terms == nil || len(run.Terms.Gates) == 0):
		verdict += " (no gate applies; add some under `gates:`)"
	case run.Verdict == evidence.VerdictNotJudged:
		verdict += " (" + judge.WhyNotJudged(run) + ")"
	case run.Verdict == evidence.VerdictProvisional:
		verdict += " (stopped early; run without --quick to confirm it)"
	}
	s.paragraph(toneOfVerdict(run.Verdict), "", "verdict: "+verdict)
	return s.Flush()
}

// Reasons prints what went wrong in a run, without its tables, and where the engines' output is kept.
func Reasons(w io.Writer, results store.Results, run *evidence.Run) error {
	s := NewSheet(w)
	c := comparison.OfRun(results, run)
	var logs []string
	for _, t := range c.Tables {
		for _, f := range findingsOf(c, t) {
			if f.Tone != quiet {
				s.finding(f)
			}
		}
		for _, job := range t.Jobs() {
			if job.Problem != nil && job.Log != "" && !slices.Contains(logs, job.Log) {
				logs = append(logs, job.Log)
			}
		}
	}
	s.notices(c, run)
	for _, log := range logs {
		s.out.WriteString("log   " + display.Line(log) + "\n") // unwrapped, so that it can be pasted
	}
	return s.Flush()
}

func (s *Sheet) notices(c *comparison.Comparison, run *evidence.Run) {
	for _, notice := range slices.Concat(c.Unreadable, run.Notices) {
		if !slices.ContainsFunc(run.Entries(), func(entry evidence.Entry) bool {
			return entry.CachedCommit == notice
		}) {
			s.finding(finding{Tone: quiet, text: notice})
		}
	}
}

// Terminal prints a comparison in 80 columns, or in more where the terminal has them.
func Terminal(w io.Writer, c *comparison.Comparison, detail bool) error {
	s := NewSheet(w)
	s.tables(c, detail)
	return s.Flush()
}

// JSON prints any model whole, for scripts.
func JSON(w io.Writer, model any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(model)
}
