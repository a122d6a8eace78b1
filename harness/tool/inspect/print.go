package inspect

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report"
	"census/harness/tool/inspect/verdict"
)

const caveat = "The verdict is a prediction from the header alone, by TAF Agent's heuristic (Carles Marín). " +
	"It reads no weight and is often wrong; `census run` measures."

// Print writes the report for a terminal of 80 columns. The prediction is left out unless predict is set,
// since it is often wrong and would be read as a judgement of the file.
func (r *Report) Print(w io.Writer, predict bool) error {
	sheet := report.NewSheet(w)
	sheet.Heading(r.Source)
	if r.Commit != "" {
		fact(sheet, "commit", r.Commit)
	}
	if r.Single {
		r.Models[0].print(sheet, predict)
	} else {
		r.printTable(sheet, predict)
	}
	var notes []string
	if predict && slices.ContainsFunc(r.Models, func(m *Model) bool { return m.Prediction != nil }) {
		notes = append(notes, caveat)
	}
	for _, note := range append(notes, r.Notices...) {
		sheet.Gap()
		sheet.Paragraph("", note)
	}
	return sheet.Flush()
}

// fact prints nothing where all its parts are empty.
func fact(sheet *report.Sheet, label string, parts ...string) {
	if text := list(parts); text != "" {
		sheet.Paragraph(fmt.Sprintf("  %-14s", label), text)
	}
}

func list(parts []string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// given describes a value, unless it is zero.
func given[T comparable](value T, format string) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprintf(format, value)
}

func (m *Model) print(sheet *report.Sheet, predict bool) {
	if len(m.Files) > 1 {
		fact(sheet, "size", fmt.Sprintf("%s in %d shards", display.Bytes(m.Bytes()), len(m.Files)))
	} else if m.Bytes() > 0 {
		fact(sheet, "size", display.Bytes(m.Bytes()))
	}
	m.printShape(sheet)
	fact(sheet, "quantisation", m.label(), given(m.BitsPerWeight, "%.2f bits per weight"))
	for _, damage := range m.Damage {
		fact(sheet, "DAMAGED", damage)
	}
	var rows [][]string
	for _, t := range m.TensorTypes {
		bits := 8 * float64(t.Bytes) / float64(max(t.Parameters, 1))
		rows = append(rows, []string{
			t.Type, humanize.Comma(t.Tensors), humanize.Comma(t.Parameters), display.Bytes(t.Bytes), fmt.Sprintf("%.2f",
				bits),
		})
	}
	if len(rows) > 0 {
		sheet.Table([]string{"tensor type", "tensors", "weights", "size", "bits"}, rows, 1, 5)
	}
	if m.Memory != nil {
		m.Memory.print(sheet)
	}
	if predict && m.Prediction != nil {
		printPrediction(sheet, m.Prediction)
	}
	if len(m.Measured) > 0 {
		sheet.Heading("Measured")
	}
	for _, result := range m.Measured {
		fact(sheet, string(result.Stage), result.describe())
	}
	sheet.Gap()
	for _, note := range m.notes(predict) {
		sheet.Paragraph("Note: ", note)
	}
}

// notes are what is printed beside a model. Without the prediction, they drop what
// concerns only it, and take over the facts that its reasons would have given.
func (m *Model) notes(predict bool) []string {
	if predict || m.Prediction == nil {
		return m.Notes
	}
	return slices.DeleteFunc(slices.Concat(m.Notes, m.Warnings), func(note string) bool { return note == ropeNote })
}

func (m *Model) label() string {
	if m.Prediction == nil {
		return m.Method
	}
	return m.Label
}

// printShape prints what all quantisations of a model share.
func (m *Model) printShape(sheet *report.Sheet) {
	parameters := ""
	if m.Parameters > 0 {
		parameters = humanize.Comma(m.Parameters) + " parameters"
	}
	fact(sheet, "architecture", m.Architecture, parameters)
	if m.Prediction == nil {
		fact(sheet, "context", given(m.TrainedContext, "%d tokens"))
		return
	}
	g, rope := m.Geometry, m.RoPE
	fact(sheet, "geometry", given(g.Layers, "%d layers"), given(g.Embedding, "width %d"),
		given(g.Vocabulary, "vocabulary %d"),
		given(g.Experts, "%d experts"), given(g.ExpertsUsed, "%d used"))
	fact(sheet, "attention", given(span(g.Heads), "%s heads"), given(span(g.KVHeads), "%s KV heads"),
		given(g.HeadSize, "head size %.4g"), given(g.SlidingWindow, "sliding window %d"))
	fact(sheet, "RoPE", given(rope.Base, "base %.8g"),
		given(rope.Scaling, "scaling %s")+given(rope.Factor, " ×%.4g")+given(rope.OriginalContext, " from %d"))
	if m.Context != nil {
		fact(sheet, "context", fmt.Sprint(*m.Context, " tokens"))
	}
}

func span(perLayer []int64) string {
	switch {
	case len(perLayer) == 0:
		return ""
	case slices.Min(perLayer) == slices.Max(perLayer):
		return fmt.Sprint(perLayer[0])
	}
	return fmt.Sprintf("%d to %d", slices.Min(perLayer), slices.Max(perLayer))
}

const noGPU = "no GPU's memory is known here; give an amount with --vram"

func (g *GPU) String() string { return display.Bytes(g.Bytes) + given(g.Name, " (%s)") }

func (m *Memory) print(sheet *report.Sheet) {
	sheet.Heading(fmt.Sprintf("Memory at %d tokens (an estimate for llama.cpp, F16 cache)", m.Context))
	fact(sheet, "GPU", display.Bytes(m.Bytes)+": weights "+display.Bytes(m.WeightBytes),
		"KV cache "+display.Bytes(m.KVCacheBytes), "working "+display.Bytes(m.WorkingBytes))
	fact(sheet, "RAM besides", display.Bytes(m.HostBytes))
	switch {
	case m.GPU == nil:
		fact(sheet, "fits", "unknown: "+noGPU)
	case *m.Fits:
		fact(sheet, "fits", "yes, in "+m.GPU.String())
	default:
		fact(sheet, "fits", "no, not in "+m.GPU.String()+given(m.FittingContext, "; it would at %d tokens"))
	}
}

func figure(gamma *float64, format string) string {
	if gamma == nil {
		return ""
	}
	return fmt.Sprintf(format, *gamma)
}

func printPrediction(sheet *report.Sheet, p *verdict.Prediction) {
	sheet.Heading("Prediction" + given(*cmp.Or(p.Target, new(int64)), " at %d tokens") + " (not a measurement)")
	fact(sheet, "verdict", string(p.Verdict))
	fact(sheet, "γ", figure(p.GammaTrain, "%.3f at full context"), figure(p.GammaAtTarget, "%.3f at the target"),
		figure(p.GammaQuant, "%.3f quantised"))
	if p.ThetaSupplied {
		fact(sheet, "θ", figure(p.Theta, "%.8g, from --theta"))
	}
	fact(sheet, "scaled θ", figure(p.ThetaScaled, "%.8g, so γ is an estimate"))
	if q := p.Quant; q != nil {
		fact(sheet, "shift", fmt.Sprintf("%.3f (%s)", q.Gamma, q.Regime),
			fmt.Sprintf("perplexity guessed up by %.2f to %.2f", q.DeltaPPL.Low, q.DeltaPPL.High))
		fact(sheet, "advice", map[string]string{
			"verify_with_eval": "measure it before you rely on it", "switch_to_q5_km": "try Q5_K_M",
			"switch_to_q4_km": "try Q4_K_M",
		}[*cmp.Or(q.Advice, new(string))])
	}
	for _, reason := range p.Reasons {
		fact(sheet, "note", reason)
	}
}

func (m Measurement) describe() string {
	parts := []string{string(m.Status)}
	for _, metric := range []evidence.Metric{
		evidence.PPL, evidence.PPLRatio, evidence.KLMean, evidence.Top1, evidence.HitRate,
	} {
		if value, measured := m.Metrics[metric]; measured {
			parts = append(parts, string(metric)+" "+report.Number(metric, value))
		}
	}
	return list(append(parts, given(m.Corpus, "on %s"), given(m.Protocol["depths"], "depths %s"),
		m.Started.Local().Format("2006-01-02")))
}
