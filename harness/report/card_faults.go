package report

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"census/harness/evidence"
	"census/harness/redact"
	"census/harness/report/comparison"
)

// faultCell is brief, since the table is wide. The list under it names each fault.
func faultCell(row *comparison.Row) cell {
	switch {
	case hasFailed(row):
		return cell{Text: "yes", Tone: bad}
	case slices.ContainsFunc(row.Jobs, func(job comparison.Job) bool { return len(job.Faults) > 0 }):
		return cell{Text: "accepted"}
	}
	return cell{}
}

// faults also says what was not looked for, so that an empty list is not taken for more than it is.
func (m *markdown) faults(t *comparison.Table, gates bool) {
	var found, unknown Remarks
	var stages []string
	for _, row := range t.Rows {
		var texts []string
		for _, job := range row.Jobs {
			texts = append(texts, publicFaults(job, gates)...)
			if job.Status == evidence.Error || job.Status == evidence.Skipped {
				unknown.Add(row.Label, "stage "+string(job.Stage)+" could not be measured")
			} else if !slices.Contains(stages, string(job.Stage)) {
				stages = append(stages, string(job.Stage))
			}
		}
		found.Add(row.Label, slices.Compact(texts)...)
		unknown.Add(row.Label, uncheckedOf(row)...)
	}
	m.Heading("Faults")
	if len(found) == 0 && len(stages) > 0 {
		slices.Sort(stages)
		m.text("No fault was found by the stages that ran: " + english.WordSeries(stages, "and") + ".")
	}
	var items []string
	for _, remark := range slices.Concat(found, unknown) {
		items = append(items, remark.String())
	}
	m.list(items)
}

// publicFaults leaves out the words of engines and servers, which may name a host or quote the corpus.
func publicFaults(job comparison.Job, gates bool) (texts []string) {
	for _, fault := range job.Faults {
		text := redact.PlacesIn(fault.Message)
		if fault.Accepted {
			text += " (the publisher accepts this)"
		}
		texts = append(texts, text)
	}
	for _, check := range job.Checks {
		switch {
		case check.Outcome != evidence.Fail:
		case job.Stage == evidence.StageVerify:
			texts = append(texts, "verify fails at "+redact.PlacesIn(checked(check)))
		default:
			texts = append(texts, string(job.Stage)+" fails at "+redact.PlacesIn(check.Name))
		}
	}
	if len(texts) == 0 && job.Status == evidence.Failed && job.Problem != nil {
		texts = append(texts, string(job.Stage)+" fails: "+strings.ReplaceAll(string(job.Problem.Cause), "_", " "))
	}
	if !gates {
		return texts
	}
	for _, gate := range job.Gates {
		if gate.Outcome == evidence.Fail {
			texts = append(texts, brokenGate(gate))
		}
	}
	if job.Drift != nil && job.Drift.Outcome == evidence.Fail {
		texts = append(texts, "its numbers in stage "+string(job.Stage)+" drifted from their baseline")
	}
	return texts
}

func uncheckedOf(row *comparison.Row) (texts []string) {
	if row.Role == comparison.Floor {
		return nil
	}
	if row.Job(evidence.StageVerify) == nil {
		texts = append(texts, "the file was not checked for damage")
	}
	if row.Role == comparison.Candidate && row.Job(evidence.StageSettings) == nil {
		texts = append(texts, "the template, tokenizer and hyperparameters were not compared with the reference's")
	}
	for _, job := range row.Jobs {
		if job.NotJudged != "" {
			texts = append(texts, "not all faults were looked for, since "+job.NotJudged)
		}
		if job.CachedCommit != "" {
			texts = append(texts, "the Hub did not answer, so a cached commit was measured")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}
