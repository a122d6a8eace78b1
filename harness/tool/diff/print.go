package diff

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/model/weights"
	"census/harness/report"
)

// mostUnusual tensors are listed unless every tensor is asked for.
const mostUnusual = 20

// Print writes the report for people. Without detail, the usual tensors are summed up by role and type.
func (r *Report) Print(w io.Writer, detail bool) error {
	sheet := report.NewSheet(w)
	r.printSettings(sheet)
	r.A.print(sheet, "A")
	r.B.print(sheet, "B")
	r.printUnusual(sheet, detail)
	r.printUsual(sheet, detail)
	sheet.Gap()
	for _, note := range r.Notes {
		sheet.Paragraph("note  ", note)
	}
	sheet.Heading(r.Verdict)
	return sheet.Flush()
}

func (r *Report) printSettings(sheet *report.Sheet) {
	if len(r.Settings) == 0 {
		sheet.Heading("No setting differs")
		return
	}
	sheet.Heading("Settings that differ")
	for _, setting := range r.Settings {
		text := setting.Key + ": " + setting.A + " → " + setting.B
		if setting.Diff != "" {
			text = setting.Key + ": from A (-) to B (+)"
		}
		if setting.Effect != "" {
			text += "; this " + setting.Effect
		}
		sheet.Paragraph("  ", text)
		for line := range strings.Lines(setting.Diff) {
			sheet.Line("    " + strings.TrimSuffix(line, "\n"))
		}
	}
}

func (s Summary) print(sheet *report.Sheet, side string) {
	facts := []string{display.Bytes(s.Bytes)}
	if s.Quantisation != "" {
		facts = append(facts, s.Quantisation)
	}
	isQuantised := slices.ContainsFunc(s.Recipe, func(i Ingredient) bool { return strings.Contains(i.Type, "Q") })
	switch {
	case s.Importance != nil:
		facts = append(facts, fmt.Sprintf("importance matrix %q of %d chunks", s.Importance.File, s.Importance.Chunks))
	case isQuantised:
		facts = append(facts, "no importance matrix recorded")
	}
	sheet.Heading(fmt.Sprintf("%s: %s (%s)", side, s.Source, strings.Join(facts, ", ")))
	for _, ingredient := range s.Recipe {
		sheet.Paragraph(fmt.Sprintf("  %-7s ", display.Line(ingredient.Type)), ingredient.Where)
	}
}

func percent(share *float64) string {
	if share == nil {
		return "-"
	}
	if *share >= 1 {
		return fmt.Sprintf("%.0f%%", 100**share)
	}
	return fmt.Sprintf("%.2g%%", min(100**share, 99))
}

func typesOf(f weights.Finding) string { return cmp.Or(f.TypeB, f.TypeA) }

func (r *Report) printUnusual(sheet *report.Sheet, detail bool) {
	unusual := slices.DeleteFunc(slices.Clone(r.Tensors), func(f weights.Finding) bool { return !f.Unusual })
	if len(unusual) == 0 {
		return
	}
	sheet.Heading(fmt.Sprintf("Unusual tensors: %d of %d", len(unusual), len(r.Tensors)))
	for i, f := range unusual {
		if i == mostUnusual && !detail {
			sheet.Paragraph("  ", fmt.Sprintf("and %d more, which --detail lists", len(unusual)-i))
			break
		}
		text := fmt.Sprintf("%s (%s): %s", f.Name, typesOf(f), f.Describe())
		if f.Error != nil {
			text += fmt.Sprintf("; error %s, expected %s", percent(f.Error), percent(f.Expected))
		}
		sheet.Paragraph("  ", text)
	}
}

func (r *Report) printUsual(sheet *report.Sheet, detail bool) {
	type key struct{ name, kind string }
	var keys []key
	groups := map[key][]weights.Finding{}
	for _, f := range r.Tensors {
		if f.Unusual || f.Error == nil {
			continue
		}
		k := key{f.Name, typesOf(f)}
		if !detail {
			k.name = weights.PlaceOf(f.Name).Role
		}
		if groups[k] == nil {
			keys = append(keys, k)
		}
		groups[k] = append(groups[k], f)
	}
	var rows [][]string
	for _, k := range keys {
		rows = append(rows, []string{
			k.name, k.kind, fmt.Sprint(len(groups[k])),
			span(groups[k], func(f weights.Finding) *float64 { return f.Error }),
			span(groups[k], func(f weights.Finding) *float64 { return f.Expected }),
		})
	}
	if len(rows) > 0 {
		sheet.Table([]string{"usual tensors", "type in B", "count", "error", "expected"}, rows, 2, 5)
	}
}

// span gives the least and the greatest of a figure.
func span(findings []weights.Finding, figure func(weights.Finding) *float64) string {
	order := func(a, b weights.Finding) int { return cmp.Compare(*figure(a), *figure(b)) }
	least := percent(figure(slices.MinFunc(findings, order)))
	greatest := percent(figure(slices.MaxFunc(findings, order)))
	if least == greatest {
		return least
	}
	return least + " to " + greatest
}
