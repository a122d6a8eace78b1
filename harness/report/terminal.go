package report

import (
	"fmt"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

func (s *Sheet) tables(c *comparison.Comparison, detail bool) {
	for _, t := range c.Tables {
		if title := title(c, t); title != "" {
			s.Heading(title)
		}
		if apart := apart(t); apart != "" {
			s.remark(apart)
		}
		s.table(t)
		s.Gap()
		s.paragraph(strong, "", conclusion(c, t))
		s.Gap()
		for _, n := range append(notesOf(t), notesOnAge(t)...) {
			s.paragraph(quiet, fmt.Sprintf("%-2s", n.Mark), n.Text)
		}
		writePairs(s, t)
		writeExplanations(s, t)
		s.Gap()
		for _, f := range findingsOf(c, t) {
			s.finding(f)
		}
		if detail {
			s.Heading("Protocol")
			s.facts(protocolOf(t, evidence.Brief))
			for _, row := range t.Rows {
				writeDetail(s, row)
			}
		}
	}
}

// notesOnAge says when a table is not all of today, and what older results it leaves out.
func notesOnAge(t *comparison.Table) []note {
	var notes []note
	reused := slices.ContainsFunc(t.Jobs(), func(job comparison.Job) bool { return job.Reused })
	if days := daysOf(t); len(days) > 1 || reused && len(days) > 0 {
		notes = append(notes, note{Text: "measured " + strings.Join(days, " to ")})
	}
	if len(t.Earlier) > 0 {
		var names []string
		for _, change := range t.Earlier {
			names = append(names, change.Field)
		}
		notes = append(notes,
			note{Text: fmt.Sprintf("earlier results are left out (%s); to set them beside these, add `--vary %s`",
				changes(t.Earlier), strings.Join(names, ","))})
	}
	return notes
}

// table leaves to a second grid what does not fit beside the estimates: their intervals.
func (s *Sheet) table(t *comparison.Table) {
	columns := columnsOf(t)
	isExtra := func(c column) bool {
		return slices.Contains(otherStages(t), evidence.Stage(c.Title)) &&
			slices.ContainsFunc(columns, func(c column) bool { return c.Title == "ppl" })
	}
	for _, shown := range gridsOf(t, columns) {
		s.grid(slices.DeleteFunc(slices.Clone(shown), func(c column) bool {
			return c.Title == titlePPLChange || isExtra(c)
		}))
		s.ranges(shown)
	}

	checks := append([]column{columns[0]},
		slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return !isExtra(c) })...)
	checks[0].Title = groupChecks
	s.grid(checks)
}

// ranges prints the intervals of some columns, of which the first names the rows.
func (s *Sheet) ranges(columns []column) {
	var ranged []int
	for row := range columns[0].Cells {
		if slices.ContainsFunc(columns, func(c column) bool { return c.Cells[row].Range != "" }) {
			ranged = append(ranged, row)
		}
	}
	ranges := []column{columnOf("95% intervals", false, ranged, func(row int) cell { return columns[0].Cells[row] })}
	for _, c := range columns[1:] {
		ranges = append(ranges, columnOf(c.Title, true, ranged, func(row int) cell {
			return cell{Text: strings.Replace(c.Cells[row].Range, " to ", "..", 1)}
		}))
	}
	if len(ranged) > 0 {
		s.grid(filled(ranges...))
	}
}

func (s *Sheet) finding(f finding) {
	const indent = "      "
	wordTone, textTone := f.Tone, normal
	switch f.Tone {
	case strong:
		wordTone = bad
	case quiet:
		textTone = quiet
	}
	s.paragraph(textTone, s.paint(wordTone, f.Word())+indent[len(f.Word()):], f.String())
	if f.next != "" {
		s.Paragraph(indent+"next: ", f.next)
	}
}

// Heading starts a section.
func (s *Sheet) Heading(text string) {
	s.Gap()
	s.paragraph(strong, "", text)
}

func (s *Sheet) remark(text string) { s.paragraph(caution, "", text) }

// facts lines values up after their names.
func (s *Sheet) facts(facts []fact) {
	const longest = 24
	width := 0
	for _, f := range facts {
		width = max(width, min(len(f.Name), longest))
	}
	for _, f := range facts {
		s.Paragraph(fmt.Sprintf("  %-*.*s  ", width, longest, display.Line(f.Name)), f.Value)
	}
}
