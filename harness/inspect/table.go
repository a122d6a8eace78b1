package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/plain"
	"census/harness/report"
)

// printTable gives each model a row, under the shape of the largest.
func (r *Report) printTable(sheet report.Sheet) {
	var rows [][]string
	var remarks remarks
	var first *Model
	for _, m := range r.Models {
		if first == nil && m.Architecture != "" {
			first = m
		}
		rows = append(rows, m.row())
		remarks.add(m.Name, slices.Concat([]string{m.Error}, m.Damage, m.Notes)...)
		if m.Prediction != nil {
			remarks.add(m.Name, m.Reasons...)
		}
		if m.Architecture != "" && m.shape() != first.shape() {
			remarks.add(m.Name, "has another shape than "+first.Name+"; inspect it alone")
		}
	}
	if first != nil {
		first.printShape(sheet)
	}
	if i := slices.IndexFunc(r.Models, func(m *Model) bool { return m.Memory != nil }); i >= 0 {
		memory, against := r.Models[i].Memory, noGPU
		if memory.GPU != nil {
			against = "to fit in " + memory.GPU.String()
		}
		fact(sheet, "memory", fmt.Sprintf("estimated for llama.cpp at %d tokens; %s", memory.Context, against))
	}
	sheet.Table([]string{"model", "size", "bits", "memory", "fits", "γ", "prediction"}, rows, 1, 6)
	r.printMeasured(sheet)
	for _, remark := range remarks {
		names := strings.Join(remark.names, ", ") + ": "
		if len(remark.names) == len(r.Models) {
			names = ""
		}
		sheet.Paragraph("- ", names+remark.text)
	}
}

// shape leaves out the count of parameters, which a quantisation changes when it unties the embedding.
func (m *Model) shape() string {
	if m.Prediction == nil {
		return m.Architecture
	}
	return fmt.Sprint(m.Architecture, *m.Geometry, *m.RoPE, *cmp.Or(m.Context, new(int64)))
}

func (m *Model) row() []string {
	var bytes, memory, fits, gamma, outcome string
	if m.Bytes() > 0 {
		bytes = plain.Bytes(m.Bytes())
	}
	if m.Memory != nil {
		if memory = plain.Bytes(m.Memory.Bytes); m.Memory.Fits != nil {
			fits = map[bool]string{true: "yes", false: cmp.Or(given(m.Memory.FittingContext>>10, "at %dk"), "no")}[*m.Memory.Fits]
		}
	}
	switch {
	case len(m.Damage) > 0 || IsDamage(m.err):
		outcome = "DAMAGED"
	case m.err != nil:
		outcome = "UNREAD"
	case m.Prediction != nil:
		gamma, outcome = figure(m.GammaQuant, "%.3f"), string(m.Verdict)
	}
	row := []string{m.Name, bytes, given(m.BitsPerWeight, "%.2f"), memory, fits, gamma, outcome}
	for i, text := range row {
		row[i] = cmp.Or(text, "-")
	}
	return row
}

// printMeasured is a list and no table, since results under different protocols must not be read as a ranking.
func (r *Report) printMeasured(sheet report.Sheet) {
	if !slices.ContainsFunc(r.Models, func(m *Model) bool { return len(m.Measured) > 0 }) {
		return
	}
	sheet.Heading("Measured (the latest of each stage; `census compare` ranks them)")
	for _, m := range r.Models {
		var last evidence.Stage
		for _, result := range m.Measured {
			if result.Stage != last {
				sheet.Paragraph("- ", fmt.Sprintf("%s %s: %s", m.Name, result.Stage, result.describe()))
			}
			last = result.Stage
		}
	}
	sheet.Gap()
}

// remarks say once what holds for several models.
type remarks []remark

type remark struct {
	text  string
	names []string
}

func (rs *remarks) add(name string, texts ...string) {
	for _, text := range texts {
		if i := slices.IndexFunc(*rs, func(r remark) bool { return r.text == text }); i >= 0 {
			(*rs)[i].names = append((*rs)[i].names, name)
		} else if text != "" {
			*rs = append(*rs, remark{text, []string{name}})
		}
	}
}
