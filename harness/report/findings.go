package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/report/comparison"
)

// finding is something about a job that the table's cells cannot say. The page's template uses what is exported.
type finding struct {
	Tone tone
	// who and stage list the rows and the stages that it is true of.
	who, stage string
	text, next string
}

func (f finding) Word() string {
	return map[tone]string{bad: "FAIL", strong: "ERROR", caution: "warn", quiet: "note"}[f.Tone]
}

func (f finding) String() string {
	if f.who == "" {
		return f.text
	}
	return fmt.Sprintf("%s (%s): %s", f.who, f.stage, f.text)
}

// findingsOf lists a table's findings, gravest first. It leaves out those of jobs that an earlier table holds too.
func findingsOf(c *comparison.Comparison, t *comparison.Table) []finding {
	type identity struct {
		label, result, corpus string
		stage                 evidence.Stage
	}
	var findings []finding
	told := map[identity]bool{}
	for _, table := range c.Tables[:slices.Index(c.Tables, t)+1] {
		for _, row := range table.Rows {
			for _, job := range row.Jobs {
				id := identity{row.Label, job.Result, job.Corpus, job.Stage}
				if table == t && !told[id] {
					for _, f := range append(findingsOfJob(job), explainHint(row, job)...) {
						f.who = row.Label
						findings = append(findings, f)
					}
				}
				told[id] = true
			}
		}
	}
	findings = merged(findings, func(f *finding) *string { return &f.stage })
	findings = merged(findings, func(f *finding) *string { return &f.who })
	gravity := []tone{bad, strong, caution, quiet}
	slices.SortStableFunc(findings, func(a, b finding) int {
		return cmp.Compare(slices.Index(gravity, a.Tone), slices.Index(gravity, b.Tone))
	})
	return findings
}

// merged joins the findings that differ in one field alone.
func merged(findings []finding, field func(*finding) *string) []finding {
	var kept []finding
	index := map[finding]int{}
	for _, f := range findings {
		rest := f
		*field(&rest) = ""
		if i, alike := index[rest]; !alike {
			index[rest], kept = len(kept), append(kept, f)
		} else if kept[i] != f {
			*field(&kept[i]) += ", " + *field(&f)
		}
	}
	return kept
}

func findingsOfJob(job comparison.Job) []finding {
	var findings []finding
	add := func(t tone, text, next string) {
		findings = append(findings, finding{Tone: t, stage: string(job.Stage), text: text, next: next})
	}
	// A failure that the config accepts is still worth a warning.
	failure := map[evidence.Status]tone{
		evidence.Failed: bad, evidence.Error: strong, evidence.Skipped: caution, evidence.OK: caution,
	}[job.Status]
	for _, fault := range job.Faults {
		if fault.Accepted {
			add(caution, fmt.Sprintf("accepted %s: %s", fault.Name, fault.Message), "")
		} else {
			add(bad, fault.Message,
				fmt.Sprintf("%s; if it is meant, give the checkpoint `accept: [%s]`", fault.Next, fault.Name))
		}
	}
	for _, gate := range job.Gates {
		switch gate.Outcome {
		case evidence.Fail:
			add(bad, brokenGate(gate), "")
		case evidence.Unchecked:
			add(caution, fmt.Sprintf("the gate on %s (%s %s) is undecided, since the pass stopped early",
				gate.Metric, gate.Bound, exact(gate.Limit)), "")
		}
	}
	if drift := job.Drift; drift != nil && drift.Outcome == evidence.Fail {
		add(bad, drifted(drift), "if the new numbers are right, `census accept` makes them the baseline")
	} else if drift != nil {
		add(caution, drifted(drift), "")
	}
	for _, check := range job.Checks {
		t, notable := map[evidence.Outcome]tone{
			evidence.Fail: failure, evidence.Warning: caution, evidence.Unchecked: quiet,
		}[check.Outcome]
		if repeated := job.Problem != nil && strings.Contains(job.Problem.Message, checked(check)); notable &&
			!repeated {
			add(t, checked(check), "")
		}
	}
	if job.Problem != nil {
		add(cmp.Or(failure, strong), job.Problem.Message, job.Problem.Next)
	}
	if job.CachedCommit != "" {
		add(caution, job.CachedCommit, "")
	}
	for _, notice := range slices.Concat(job.Notices, job.Remarks) {
		add(quiet, notice, "")
	}
	if job.Unjudged {
		add(quiet, "not held to the gates, since no run shown here includes it", "")
	}
	return findings
}

func brokenGate(gate evidence.Gate) string {
	side := map[evidence.Bound]string{evidence.Max: "above", evidence.Min: "below"}[gate.Bound]
	return fmt.Sprintf("%s %s is %s %s its %s of %s",
		gate.Metric, exact(gate.Value), significant(math.Abs(gate.Value-gate.Limit), 3), side, gate.Bound,
		exact(gate.Limit))
}

func drifted(drift *evidence.Drift) string {
	var moves []string
	for _, m := range drift.Moves {
		moves = append(moves,
			fmt.Sprintf("%s %s → %s (tolerance %s)", m.Metric, exact(m.From), exact(m.To), significant(m.Tolerance, 2)))
	}
	return fmt.Sprintf("drifted from %s: %s; changed since: %s",
		drift.Baseline, strings.Join(moves, ", "), cmp.Or(changes(drift.Changes), "nothing that census records"))
}

func checked(check evidence.Check) string {
	text := check.Name
	if check.Outcome == evidence.Unchecked {
		text += " unchecked"
	}
	if check.Detail != "" {
		text += ": " + check.Detail
	}
	return text
}
