package report

import (
	"cmp"
	"fmt"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/report/comparison"
)

// column is a column as every format shows it. Its fields are exported for the page's template.
type column struct {
	Title   string
	Numeric bool
	Cells   []cell
	// group names the grid that the column stands in, if that is not the first.
	group string
}

const groupRetrieval, groupSpeed, groupChecks = "scored retrieval", "speed", "checks passed"

type cell struct {
	Text string
	// Mark follows the text and is explained under the table.
	Mark string
	// Range is the 95% interval.
	Range string
	Tone  tone
	// Order is the number by which the page sorts the cell, where it has one.
	Order string
	// link is where a card's reader finds the file. code is set for text to be copied, such as a hash.
	link string
	code bool
}

const (
	markNoise   = "~"
	markBest    = "*"
	markPartial = "?"
	// blank stands where nothing was measured.
	blank = "-"
)

// columnOf is the zero column where no row has anything to show.
func columnOf[R any](title string, numeric bool, rows []R, cellOf func(R) cell) column {
	c, filled := column{Title: title, Numeric: numeric}, false
	for _, row := range rows {
		next := cellOf(row)
		if next.Text == "" {
			next = cell{Text: blank, Tone: quiet}
		} else {
			filled = true
		}
		c.Cells = append(c.Cells, next)
	}
	if !filled {
		return column{}
	}
	return c
}

func filled(columns ...column) []column {
	return slices.DeleteFunc(columns, func(c column) bool { return c.Cells == nil })
}

const (
	titlePPLChange = "ppl change"
	titleKL        = "KL"
	titleTop1      = "top-1"
	titleRetrieval = "retrieval"
	titleName      = "checkpoint"
	titleVerdict   = "verdict"
)

// columnsOf lays out a table: a row a checkpoint.
func columnsOf(t *comparison.Table) []column {
	columns := []column{
		columnOf(titleName, false, t.Rows, nameCell),
		columnOf("size", true, t.Rows, sizeCell),
		columnOf("bpw", true, t.Rows, bitsCell),
		columnOf("verify", false, t.Rows, verifyCell),
		columnOf("settings", false, t.Rows, settingsCell),
		columnOf("ppl", true, t.Rows, pplCell),
		columnOf(titlePPLChange, true, t.Rows, metricCell(evidence.PPLRatio)),
		columnOf(titleKL, true, t.Rows, metricCell(evidence.KLMean)),
		columnOf(titleTop1, true, t.Rows, metricCell(evidence.Top1)),
		columnOf(titleRetrieval, true, t.Rows, retrievalCell),
	}
	needles, ofNeedles := needleColumns(t)
	columns = append(columns, needles...)
	for _, stage := range otherStages(t) {
		columns = append(columns,
			columnOf(string(stage), true, t.Rows, func(row *comparison.Row) cell { return checksCell(row.Job(stage)) }))
	}
	speed, ofSpeed := speedColumns(t)
	columns = slices.Concat(columns, speed, headlineColumns(t.Rows, slices.Concat(ofNeedles, ofSpeed)...))
	return filled(append(columns, columnOf(titleVerdict, false, t.Rows, verdictCell))...)
}

// gridsOf gives each group of columns a grid of its own, unless there is no measure of quality for it to crowd.
func gridsOf(t *comparison.Table, columns []column) (grids [][]column) {
	if !slices.ContainsFunc(t.Rows, func(row *comparison.Row) bool {
		return row.Scoring != nil || len(row.Cases) > 0
	}) {
		return [][]column{columns}
	}
	for _, group := range []string{"", groupRetrieval, groupSpeed, groupChecks} {
		names := columns[0]
		names.Title = cmp.Or(group, names.Title)
		if members := slices.DeleteFunc(slices.Clone(columns[1:]), func(c column) bool {
			return c.group != group
		}); len(members) > 0 {
			grids = append(grids, append([]column{names}, members...))
		}
	}
	return grids
}

// stageMetrics lists, once each, the metrics that some stage adds to the common ones.
func stageMetrics(rows []*comparison.Row) (descriptors evidence.Descriptors) {
	for _, row := range rows {
		for _, descriptor := range row.Descriptors {
			if !descriptors.Has(descriptor.Metric) {
				descriptors = append(descriptors, descriptor)
			}
		}
	}
	return descriptors
}

func headlineColumns(rows []*comparison.Row, except ...evidence.Metric) (columns []column) {
	for _, descriptor := range stageMetrics(rows) {
		if descriptor.Headline && !slices.Contains(except, descriptor.Metric) {
			columns = append(columns, columnOf(string(descriptor.Metric), true, rows, metricCell(descriptor.Metric)))
		}
	}
	return columns
}

// otherStages have no column of their own above, and are shown by their checks.
func otherStages(t *comparison.Table) []evidence.Stage {
	known := slices.Concat(comparison.FileStages, comparison.ScoringStages,
		[]evidence.Stage{evidence.StageNiah, evidence.StageExplain})
	if len(speedDepths(t)) > 0 {
		known = append(known, evidence.StageSpeed)
	}
	var stages []evidence.Stage
	for _, job := range t.Jobs() {
		if !slices.Contains(known, job.Stage) && !slices.Contains(stages, job.Stage) {
			stages = append(stages, job.Stage)
		}
	}
	return stages
}

func nameCell(row *comparison.Row) cell {
	switch row.Role {
	case comparison.Reference:
		return cell{Text: row.Label + " (ref)"}
	case comparison.Floor:
		return cell{Text: row.Label, Tone: quiet}
	}
	return cell{Text: row.Label}
}

func sizeCell(row *comparison.Row) cell {
	if row.Bytes == 0 || row.Role == comparison.Floor {
		return cell{}
	}
	c := cell{Text: size(row.Bytes), Order: fmt.Sprint(row.Bytes)}
	if row.BestForSize {
		c.Mark = markBest
	}
	return c
}

func bitsCell(row *comparison.Row) cell {
	if row.BitsPerWeight == 0 {
		return cell{}
	}
	return cell{Text: fmt.Sprintf("%.2f", row.BitsPerWeight)}
}

func metricCell(metric evidence.Metric) func(*comparison.Row) cell {
	return func(row *comparison.Row) cell {
		value, measured := row.Metrics[metric]
		if !measured {
			return cell{}
		}
		descriptor := row.Descriptors.Of(metric)
		c := cell{Text: format(descriptor, value), Order: exact(value)}
		if interval, estimated := row.Intervals[metric]; estimated {
			c.Range = format(descriptor, interval.Low) + " to " + format(descriptor, interval.High)
		}
		if metric == evidence.KLMean && row.Scoring != nil && row.Scoring.LowerBound {
			c.Text = "≥" + c.Text
		}
		if row.WithinNoise[metric] != "" {
			c.Mark = markNoise
		}
		if failedGate(row, metric) {
			c.Tone = bad
		}
		return c
	}
}

func failedGate(row *comparison.Row, metric evidence.Metric) bool {
	return slices.ContainsFunc(row.Jobs, func(job comparison.Job) bool {
		return slices.ContainsFunc(job.Gates, func(g evidence.Gate) bool {
			return comparison.NameInRow(job.Stage, g.Metric) == metric && g.Outcome == evidence.Fail
		})
	})
}

func pplCell(row *comparison.Row) cell {
	c := metricCell(evidence.PPL)(row)
	switch {
	case c.Text == "":
		return statusCell(row.Job(comparison.ScoringStages...))
	case row.Partial:
		c.Mark = markPartial
	case row.WithinNoise[evidence.PPLRatio] != "":
		c.Mark = markNoise
	}
	return c
}

func retrievalCell(row *comparison.Row) cell {
	c := metricCell(evidence.HitRate)(row)
	if c.Text == "" {
		return statusCell(row.Job(evidence.StageNiah))
	}
	c.Text = count(row.Metrics[evidence.Hits]) + "/" + count(row.Metrics[evidence.Cases])
	if hasFault(row.Job(evidence.StageNiah)) {
		c.Tone = bad
	}
	return c
}

func hasFault(job *comparison.Job) bool {
	return job != nil && job.HasFault()
}

func statusCell(job *comparison.Job) cell {
	if job == nil {
		return cell{}
	}
	return cellOfStatus(job.Status)
}

func cellOfStatus(status evidence.Status) cell {
	switch status {
	case evidence.OK:
		return cell{Text: "pass", Tone: good}
	case evidence.Failed:
		return cell{Text: "FAIL", Tone: bad}
	}
	return cell{Text: string(status), Tone: caution}
}

func verifyCell(row *comparison.Row) cell {
	job := row.Job(evidence.StageVerify)
	if job != nil && job.Status == evidence.OK &&
		(job.Problem != nil || countChecks(job, evidence.Fail) > 0 || len(job.Faults) > 0) {
		return cell{Text: "accepted", Tone: caution}
	}
	return statusCell(job)
}

// settingsCell is empty for settings that pass, so the column shows only where it has something to say.
func settingsCell(row *comparison.Row) cell {
	switch job := row.Job(evidence.StageSettings); {
	case job == nil:
	case job.Status != evidence.OK:
		return statusCell(job)
	case len(job.Faults) > 0:
		return cell{Text: "accepted", Tone: caution}
	}
	return cell{}
}

// checksCell gives the checks that passed, out of those that could be decided.
func checksCell(job *comparison.Job) cell {
	c := statusCell(job)
	if job == nil || job.Status == evidence.Error {
		return c
	}
	passed, decided := countChecks(job, evidence.Pass), countChecks(job, evidence.Pass, evidence.Warning, evidence.Fail)
	switch {
	case decided > 0:
		c.Text = fmt.Sprintf("%d/%d", passed, decided)
	case countChecks(job, evidence.Unchecked) > 0:
		c = cell{Text: "unchecked", Tone: caution}
	}
	if passed < decided && c.Tone == good {
		c.Tone = caution
	}
	return c
}

func countChecks(job *comparison.Job, outcomes ...evidence.Outcome) int {
	return len(slices.DeleteFunc(slices.Clone(job.Checks), func(c evidence.Check) bool {
		return !slices.Contains(outcomes, c.Outcome)
	}))
}

func verdictCell(row *comparison.Row) cell {
	c := cell{Text: string(row.Verdict), Tone: toneOfVerdict(row.Verdict)}
	switch row.Verdict {
	case evidence.VerdictFail:
		c.Text = "FAIL"
	case evidence.VerdictProvisional:
		c.Text, c.Mark = "pass", markPartial
	case evidence.VerdictNotJudged:
		if isOnlyTheYardstick(row) {
			c.Text = "-"
		}
	}
	return c
}

// isOnlyTheYardstick reports a sound reference with no gate of its own, which is usual.
func isOnlyTheYardstick(row *comparison.Row) bool {
	return row.Role != comparison.Candidate && row.NotJudged == judge.NoQualityGate
}

func toneOfVerdict(verdict evidence.Verdict) tone {
	switch verdict {
	case evidence.VerdictPass:
		return good
	case evidence.VerdictFail:
		return bad
	case evidence.VerdictNotJudged:
		return normal
	}
	return caution
}

const rangesNote = "KL is in nats, from the reference. Ranges are 95% intervals."

func hasRanges(columns []column) bool {
	return slices.ContainsFunc(columns, func(c column) bool {
		return slices.ContainsFunc(c.Cells, func(c cell) bool { return c.Range != "" })
	})
}
