package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/model/weights"
	"census/harness/report/comparison"
)

// explanationView is an explanation as the terminal, Markdown and the page all lay it out.
type explanationView struct {
	Title, Summary string
	Culprits, Map  []column
	Facts          []fact
	// Arguments are for pasting, so they are never wrapped.
	Arguments string
}

// Legend says how to read the map.
func (explanationView) Legend() string {
	return "Share of the KL by role and layer. ~ is a part of a group that was measured as a whole; - was not tried."
}

func explanationsOf(t *comparison.Table) (views []explanationView) {
	for _, row := range t.Rows {
		if e := row.Explanation; e != nil {
			view := explanationView{
				Title: row.Label + ": where its KL comes from", Summary: e.Summary,
				Culprits: culpritColumns(e), Map: mapColumns(e), Facts: factsOfExplanation(e),
			}
			if e.Advice != nil {
				view.Arguments = display.Shell(e.Advice.Arguments...)
			}
			views = append(views, view)
		}
	}
	return views
}

func writeExplanations(d document, t *comparison.Table) {
	for _, view := range explanationsOf(t) {
		d.Heading(view.Title)
		d.text(view.Summary)
		if view.Culprits != nil {
			d.grid(view.Culprits)
		}
		if view.Map != nil {
			d.grid(view.Map)
			d.text(view.Legend())
		}
		d.facts(view.Facts)
		if view.Arguments != "" {
			d.verbatim(view.Arguments)
		}
	}
}

func (s *Sheet) text(text string) {
	s.Gap()
	s.Paragraph("", text)
	s.Gap()
}

func (s *Sheet) verbatim(line string) {
	s.Gap()
	s.Line("  " + line)
}

// Line writes text that must not be wrapped.
func (s *Sheet) Line(text string) { s.out.WriteString(display.Line(text) + "\n") }

func (m *markdown) text(text string)     { m.block(escaped(text)) }
func (m *markdown) verbatim(line string) { m.block("```", "  "+display.Line(line), "```") }

func wholePercent(share float64) string {
	return strings.Replace(fmt.Sprintf("%.0f%%", 100*share), "-0%", "0%", 1)
}

func portionRange(p evidence.Portion) string {
	if p.Low == nil || p.High == nil {
		return ""
	}
	return wholePercent(*p.Low) + " to " + wholePercent(*p.High)
}

func spellPortion(p evidence.Portion) string {
	if within := portionRange(p); within != "" {
		return fmt.Sprintf("%s (%s)", wholePercent(p.Share), within)
	}
	return wholePercent(p.Share)
}

func growth(bytes int64) string {
	if bytes < 0 {
		return "-" + size(-bytes)
	}
	return "+" + size(bytes)
}

func culpritColumns(e *evidence.Explanation) []column {
	if len(e.Culprits) == 0 {
		return nil
	}
	of := func(title string, numeric bool, text func(evidence.Culprit) string) column {
		return columnOf(title, numeric, e.Culprits, func(c evidence.Culprit) cell { return cell{Text: text(c)} })
	}
	return filled(of("put back", false, func(c evidence.Culprit) string {
		return weights.Fold(c.Tensors)
	}), of("share of KL", true, func(c evidence.Culprit) string {
		return wholePercent(c.Share)
	}), of("95% interval", true, func(c evidence.Culprit) string { return portionRange(c.Portion) }),
		of("costs", true, func(c evidence.Culprit) string { return growth(c.Bytes) }))
}

// mapColumns has a row for each role that was tried, and a column for each band of layers.
func mapColumns(e *evidence.Explanation) []column {
	const mostBands = 8
	var names []string
	for _, group := range e.Groups {
		names = append(names, group.Tensors...)
	}
	if len(names) == 0 {
		return nil
	}
	roles, _ := weights.ByRole(names)
	band := func(title string, from, to int) column {
		c := column{Title: title, Numeric: true}
		for _, role := range roles {
			c.Cells = append(c.Cells, mapCell(e, role, from, to))
		}
		return c
	}
	columns := []column{
		columnOf("role", false, roles, func(role string) cell { return cell{Text: role} }),
		band("all", weights.NoLayer, e.Layers),
	}
	width := (e.Layers + mostBands - 1) / mostBands
	for from := 0; from < e.Layers; from += width {
		to, title := min(from+width, e.Layers), fmt.Sprint(from)
		if to-from > 1 {
			title += fmt.Sprint("-", to-1)
		}
		columns = append(columns, band(title, from, to))
	}
	return columns
}

// mapCell sums a role's share from one layer up to another. A group's share is divided equally among its tensors.
func mapCell(e *evidence.Explanation, role string, from, to int) (c cell) {
	share, tried, prefix := 0.0, false, ""
	for _, group := range e.Groups {
		inside := len(slices.DeleteFunc(slices.Clone(group.Tensors), func(name string) bool {
			place := weights.PlaceOf(name)
			return place.Role != role || place.Layer < from || place.Layer >= to
		}))
		if inside == 0 {
			continue
		}
		if inside < len(group.Tensors) {
			prefix = "~"
		}
		// A culprit has been measured on more windows since.
		isSame := func(c evidence.Culprit) bool { return slices.Equal(c.Tensors, group.Tensors) }
		if i := slices.IndexFunc(e.Culprits, isSame); i >= 0 {
			group = e.Culprits[i]
		}
		tried = true
		share += group.Share * float64(inside) / float64(len(group.Tensors))
	}
	const large, notable = 0.3, 0.1
	switch {
	case !tried:
		return cell{Text: blank, Tone: quiet}
	case share >= large:
		c.Tone = bad
	case share >= notable:
		c.Tone = caution
	}
	c.Text = prefix + wholePercent(share)
	return c
}

func factsOfExplanation(e *evidence.Explanation) []fact {
	facts := []fact{{"measured", fmt.Sprintf("KL %s on %s; %s scored %s in all",
		Number(evidence.KLMean, e.KL), english.Plural(e.Windows, "window", ""),
		english.Plural(e.Trials, "trial", ""), english.Plural(e.WindowsScored, "window", ""))}}
	for _, culprit := range e.Culprits {
		facts = append(facts, fact{"weights", weights.Fold(culprit.Tensors) + ": " + culprit.Weights})
	}
	for _, setting := range e.Settings {
		keys := strings.Join(setting.Keys, " and ")
		facts = append(facts, fact{"setting", keys + ": " + spellPortion(setting.Portion) + " of the KL"})
	}
	for _, note := range e.Notes {
		facts = append(facts, fact{"note", note})
	}
	if a := e.Advice; a != nil {
		how := "put the arguments below before your others to llama-quantize"
		if len(a.Arguments) == 0 {
			how = "quantise it again from the reference, with the same recipe"
		}
		text := fmt.Sprintf("%s. In a trial, that won back %s of the KL and left %s, for %s",
			how, spellPortion(a.Portion), Number(evidence.KLMean, a.KL), growth(a.Bytes))
		facts = append(facts, fact{"advice", text})
	}
	return facts
}

// explainHint is the next step after a failed KL gate, unless the row has its explanation.
func explainHint(row *comparison.Row, job comparison.Job) []finding {
	if !job.Explainable || !job.FailsKLGate() || row.Job(evidence.StageExplain) != nil {
		return nil
	}
	command := display.Shell("census", "run", "explain", "--only", job.Checkpoint)
	text := "to find which tensors or settings cause this, run `" + command + "`"
	return []finding{{Tone: quiet, stage: string(job.Stage), text: text}}
}
