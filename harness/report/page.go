package report

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

// page is what the template draws.
type page struct {
	Title  string
	Style  template.CSS
	Script template.JS
	// ScriptHash lets the page's policy allow that script and no other.
	ScriptHash string
	Sections   []section
	History    []panel
	Unreadable int
}

// section is one table and all that is drawn from it.
type section struct {
	// ID starts the anchors of its parts.
	ID, Title, Apart, Conclusion string
	Headlines                    []headline
	Grids                        [][]column
	Legend, Notes                []note
	Findings                     []finding
	// AllPairs is for the script. It has, for each row, its comparison with each row above it.
	AllPairs     [][]pairView
	Pairs        []panel
	Explanations []explanationView
	Sizes        *chart
	SizesLegend  string
	Positions    []panel
	Retrieval    []panel
	Needles      []panel
	Passages     []passagesView
	// NoPassages says whose passages were asked for and are not at hand.
	NoPassages string
	Files      []column
	Protocol   []fact
	Origins    []panel
}

type pairView struct {
	Title string `json:"title"`
	Facts []fact `json:"facts"`
}

type headline struct{ Name, Value, Detail string }

// panel is a titled box with any of these in it.
type panel struct {
	Title, Remark string
	Chart         *chart
	Row           rowID
	Grids         [][]column
	Facts         []fact
	// Fold, if set, is the heading under which the facts are folded away.
	Fold string
}

type passagesView struct {
	Title    string
	Row      rowID
	Passages []evidence.Passage
}

// Page writes one HTML file that needs no network, and can be read without its script.
// Passages appear only if the comparison holds them.
func Page(w io.Writer, title string, c *comparison.Comparison, history *comparison.History) error {
	hash := sha256.Sum256([]byte(pageScript))
	p := page{
		Title: cmp.Or(title, defaultTitle(c)), Unreadable: len(c.Unreadable),
		Style:      template.CSS(chartStyle + pageStyle), //nolint:gosec // our own files
		Script:     template.JS(pageScript),              //nolint:gosec // our own file
		ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	for _, t := range c.Tables {
		p.Sections = append(p.Sections, sectionOf(c, t))
	}
	for _, series := range history.Series {
		if drawn := historyChart(series); drawn != nil {
			p.History = append(p.History, panel{Title: titleOfSeries(series), Chart: drawn, Facts: changesOf(series)})
		}
	}
	return render(w, "page.html", p)
}

func defaultTitle(c *comparison.Comparison) string {
	reference := c.Tables[0].Reference
	if reference == "" ||
		slices.ContainsFunc(c.Tables, func(t *comparison.Table) bool { return t.Reference != reference }) {
		return "Checkpoints compared"
	}
	return "How close is each checkpoint to " + reference + "?"
}

// pageLayouts are the size chart's least widths above and below the styles' break point.
var pageLayouts = []layout{{"wide", 690}, {"narrow", 215}}

func sectionOf(c *comparison.Comparison, t *comparison.Table) section {
	s := section{
		ID: fmt.Sprint("table-", slices.Index(c.Tables, t)+1), Title: title(c, t), Apart: apart(t),
		Conclusion: conclusion(c, t), Headlines: headlines(c, t), Grids: pageGrids(t), Legend: legendOf(t),
		Notes: append(notesOnRows(t), notesOnVerdicts(t)...), Findings: findingsOf(c, t), AllPairs: pairViews(t),
		Explanations: explanationsOf(t), Sizes: sizeChart(t, evidence.KLMean, pageLayouts...),
		Files: filesGrid(t), Protocol: protocolOf(t, whole),
	}
	if hasRanges(slices.Concat(s.Grids...)) {
		s.Legend = slices.Insert(s.Legend, 0, note{Text: rangesNote})
	}
	if s.Sizes != nil {
		s.SizesLegend = sizeLegend(s.Sizes)
	}
	for _, pair := range t.Pairs {
		s.Pairs = append(s.Pairs, panel{Title: reading(pair), Facts: factsOf(pair)})
	}
	for _, row := range t.Rows {
		s.addPanels(row, idOf(t, row))
	}
	slices.SortStableFunc(s.Passages, func(a, b passagesView) int {
		kl := func(view passagesView) float64 { return t.Rows[view.Row-1].Metrics[evidence.KLMean] }
		return cmp.Compare(kl(b), kl(a))
	})
	s.NoPassages = MissingPassages(t)
	return s
}

// MissingPassages says whose passages were asked for and are not in the results folder, or nothing.
func MissingPassages(t *comparison.Table) string {
	rows := candidates(t, func(row *comparison.Row) bool {
		return slices.Contains(row.Absent, evidence.ArtifactPassages)
	})
	if len(rows) == 0 {
		return ""
	}
	return fmt.Sprintf("There are no passages for %s, since the private files *.%s were pruned or not copied. "+
		"Copy them from the host that measured, or run `census run cand --fresh`.",
		named(rows), evidence.ArtifactPassages)
}

// pageGrids puts the verdict next to the name, and gives the checks of a server a grid of their own.
func pageGrids(t *comparison.Table) [][]column {
	columns := columnsOf(t)
	verdict := len(columns) - 1
	columns = slices.Concat(columns[:1], columns[verdict:], columns[1:verdict])
	for i, row := range t.Rows {
		columns[0].Cells[i].Range = ownEngine(t, row)
	}
	for i, c := range columns {
		if slices.Contains(otherStages(t), evidence.Stage(c.Title)) {
			columns[i].group = groupChecks
		}
	}
	return gridsOf(t, columns)
}

func pairViews(t *comparison.Table) [][]pairView {
	views := make([][]pairView, len(t.AllPairs))
	for i, pairs := range t.AllPairs {
		for _, pair := range pairs {
			views[i] = append(views[i], pairView{display.Line(reading(pair)), factsOf(pair)})
		}
	}
	return views
}

func (s *section) addPanels(row *comparison.Row, id rowID) {
	name, isCandidate := nameCell(row).Text, row.Role == comparison.Candidate
	if row.ByPosition != nil && isCandidate {
		p := panel{Title: name, Row: id, Chart: positionChart(row)}
		if row.ByPosition.Confounded {
			p.Remark = confounded
		}
		s.Positions = append(s.Positions, p)
	}
	if len(row.Cases) > 0 {
		grids := inPieces(retrievalGrid(row.Cases))
		s.Retrieval = append(s.Retrieval, panel{Title: name, Row: id, Grids: grids, Facts: misses(row), Fold: "Misses"})
	}
	if row.Needles != nil && isCandidate {
		byDepth, byPosition := needleGrids(row.Needles)
		s.Needles = append(s.Needles, panel{Title: name, Row: id, Grids: [][]column{byDepth, byPosition}})
	}
	if len(row.Passages) > 0 && isCandidate {
		s.Passages = append(s.Passages, passagesView{name, id, row.Passages})
	}
	origin := panel{Title: name, Row: id}
	origin.Facts = slices.Concat(originOf(row, whole), surroundingsOf(row), metricsOf(row))
	if recipe := row.Recipe; recipe != nil {
		origin.Facts = append(origin.Facts, fact{"tensor types", typesCell(recipe).Text},
			fact{"importance matrix", importanceCell(recipe.Importance).Text})
	}
	for _, job := range row.Jobs {
		origin.Facts = append(origin.Facts, factsOfChecks(job.Checks)...)
		origin.Facts = append(origin.Facts, factsOfDifferences(job.Differences)...)
	}
	if len(row.Absent) > 0 {
		origin.Remark = absent(row)
	}
	s.Origins = append(s.Origins, origin)
}

// inPieces cuts a grid into as few as fit on a phone, each with the first column.
func inPieces(columns []column) (grids [][]column) {
	const widest = 5
	rest := columns[1:]
	pieces := (len(rest) + widest - 1) / widest
	for piece := range slices.Chunk(rest, (len(rest)+pieces-1)/pieces) {
		grids = append(grids, slices.Concat(columns[:1], piece))
	}
	return grids
}

// headlines answer what a reader came to ask.
func headlines(c *comparison.Comparison, t *comparison.Table) []headline {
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
	}
	total, parts := 0, []string{}
	for _, verdict := range verdicts {
		total, parts = total+tally[verdict], append(parts, fmt.Sprint(tally[verdict], " ", verdict))
	}
	all := []headline{{"Checkpoints", count(total), strings.Join(parts, ", ")}}
	add := func(name string, row *comparison.Row) {
		if row != nil {
			all = append(all,
				headline{name, row.Label, size(row.Bytes) + ", KL " + metricCell(evidence.KLMean)(row).Text})
		}
	}
	add("Closest to the reference", closestOf(c, t))
	add("Smallest that passes its gates", smallestOf(c, t))
	return all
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
