package report

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	pageStyle string
)

// page is what the template draws.
type page struct {
	Title      string
	Style      template.CSS
	Sections   []section
	History    []panel
	Unreadable int
}

// section is one table and all that is drawn from it.
type section struct {
	Title, Apart string
	Headlines    []headline
	Grids        [][]column
	Notes        []note
	Findings     []finding
	Pairs        []panel
	Explanations []explanationView
	Sizes        *chart
	Positions    []panel
	Retrieval    []panel
	Needles      []panel
	Passages     []passagesView
	Protocol     []fact
	Origins      []panel
}

type headline struct{ Name, Value, Detail string }

// panel is a titled box with any of these in it.
type panel struct {
	Title, Remark string
	Chart         *chart
	Columns       []column
	Facts         []fact
	// Fold, if set, is the heading under which the facts are folded away.
	Fold string
}

type passagesView struct {
	Title    string
	Passages []evidence.Passage
}

// Page writes one HTML file that needs no script and no network. Passages appear only if the comparison holds them.
func Page(w io.Writer, title string, c *comparison.Comparison, history *comparison.History) error {
	p := page{Title: cmp.Or(title, defaultTitle(c)), Style: template.CSS(pageStyle), Unreadable: len(c.Unreadable)} //nolint:gosec // our own file
	for _, t := range c.Tables {
		p.Sections = append(p.Sections, sectionOf(c, t))
	}
	for _, series := range history.Series {
		if drawn := historyChart(series); drawn != nil {
			p.History = append(p.History, panel{Title: titleOfSeries(series), Chart: drawn, Facts: changesOf(series)})
		}
	}
	parsed, err := template.New("page").Funcs(template.FuncMap{
		"line": display.Line, "lines": display.Lines, "choices": choices,
		"kl": func(value float64) string { return Number(evidence.KLMean, value) },
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	return parsed.Execute(w, p)
}

func defaultTitle(c *comparison.Comparison) string {
	reference := c.Tables[0].Reference
	if reference == "" || slices.ContainsFunc(c.Tables, func(t *comparison.Table) bool { return t.Reference != reference }) {
		return "Checkpoints compared"
	}
	return "How close is each checkpoint to " + reference + "?"
}

func sectionOf(c *comparison.Comparison, t *comparison.Table) section {
	columns := columnsOf(t)
	s := section{
		Title: title(c, t), Apart: apart(t), Headlines: headlines(c, t), Grids: gridsOf(t, columns), Notes: notesOf(t),
		Findings: findingsOf(c, t), Sizes: sizeChart(t), Protocol: protocolOf(t, whole),
	}
	s.Explanations = explanationsOf(t)
	if hasRanges(columns) {
		s.Notes = append([]note{{Text: rangesNote}}, s.Notes...)
	}
	for _, pair := range t.Pairs {
		s.Pairs = append(s.Pairs, panel{Title: reading(pair), Facts: factsOf(pair)})
	}
	for _, row := range t.Rows {
		name := nameCell(row).Text
		if row.ByPosition != nil && row.Role == comparison.Candidate {
			s.Positions = append(s.Positions, panel{Title: name, Chart: positionChart(row)})
			if row.ByPosition.Confounded {
				s.Positions[len(s.Positions)-1].Remark = confounded
			}
		}
		if len(row.Cases) > 0 {
			s.Retrieval = append(s.Retrieval, panel{Title: name, Columns: retrievalGrid(row.Cases), Facts: misses(row), Fold: "Misses"})
		}
		if row.Needles != nil && row.Role == comparison.Candidate {
			byDepth, byPosition := needleGrids(row.Needles)
			s.Needles = append(s.Needles, panel{Title: name + ", by depth", Columns: byDepth}, panel{Title: name + ", by position", Columns: byPosition})
		}
		if len(row.Passages) > 0 && row.Role == comparison.Candidate {
			s.Passages = append(s.Passages, passagesView{name, row.Passages})
		}
		origin := panel{Title: name, Facts: slices.Concat(originOf(row, whole), surroundingsOf(row), metricsOf(row))}
		for _, job := range row.Jobs {
			origin.Facts = append(origin.Facts, factsOfChecks(job.Checks)...)
			origin.Facts = append(origin.Facts, factsOfDifferences(job.Differences)...)
		}
		if len(row.Absent) > 0 {
			origin.Remark = absent(row)
		}
		s.Origins = append(s.Origins, origin)
	}
	return s
}

// headlines answer what a reader came to ask. Partial passes and varied protocols rank nothing, so they win nothing here.
func headlines(c *comparison.Comparison, t *comparison.Table) []headline {
	var closest, smallest *comparison.Row
	var verdicts []evidence.Verdict
	tally := map[evidence.Verdict]int{}
	for _, row := range t.Rows {
		if row.Role == comparison.Floor {
			continue
		}
		tally[row.Verdict]++
		if tally[row.Verdict] == 1 {
			verdicts = append(verdicts, row.Verdict)
		}
		kl, scored := row.Metrics[evidence.KLMean]
		if !scored || row.Partial || len(c.Vary) > 0 {
			continue
		}
		if closest == nil || kl < closest.Metrics[evidence.KLMean] {
			closest = row
		}
		if row.Verdict == evidence.VerdictPass && row.Bytes > 0 && (smallest == nil || isSmaller(row, smallest)) {
			smallest = row
		}
	}
	total, parts := 0, []string{}
	for _, verdict := range verdicts {
		total, parts = total+tally[verdict], append(parts, fmt.Sprint(tally[verdict], " ", verdict))
	}
	all := []headline{{"Checkpoints", count(total), strings.Join(parts, ", ")}}
	add := func(name string, row *comparison.Row) {
		if row != nil {
			all = append(all, headline{name, row.Label, size(row.Bytes) + ", KL " + metricCell(evidence.KLMean)(row).Text})
		}
	}
	add("Closest to the reference", closest)
	if !brokenReference(t) {
		add("Smallest that passes its gates", smallest)
	}
	return all
}

func isSmaller(a, b *comparison.Row) bool {
	order, _ := comparison.CompareSize(a, b)
	return order < 0
}

// surroundingsOf is the host's state, and what the engine said of itself, in the row's main job.
func surroundingsOf(row *comparison.Row) []fact {
	var facts []fact
	if state := row.Jobs[0].Host.State; len(state) > 0 {
		facts = append(facts, fact{"host", fields(state, whole)})
	}
	if effective := row.Jobs[0].Provenance.Effective; len(effective) > 0 {
		facts = append(facts, fact{"engine", fields(effective, whole)})
	}
	return facts
}

func changesOf(series *comparison.Series) []fact {
	var facts []fact
	for _, step := range series.Steps {
		if len(step.Changes) > 0 {
			facts = append(facts, fact{step.Started.UTC().Format("2 Jan 2006"), changes(step.Changes)})
		}
	}
	return facts
}
