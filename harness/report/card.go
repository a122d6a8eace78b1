package report

import (
	"bytes"
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
	"census/harness/source/hub"
)

// CardOptions are a publisher's choices.
type CardOptions struct {
	Title string
	// Gates shows the config's gates and verdicts. Without it the comparison must have been made with NoGates.
	Gates bool
	// Pack is the name or the hf:// address under which readers find the reference's pack.
	Pack string
	// CanPack reports whether a reference that ran on this engine can be packed.
	CanPack func(engine string) bool
}

// Card is a model card, with the charts that it links by their names.
type Card struct {
	Markdown string
	Charts   map[string][]byte
	// Advice tells the publisher what the card still needs.
	Advice []string
}

// NewCard lays out a comparison, which must have been made with Public and Spread.
func NewCard(c *comparison.Comparison, options CardOptions) (*Card, error) {
	m, card := &markdown{isCard: true}, &Card{Charts: map[string][]byte{}}
	m.block("# " + escaped(cmp.Or(options.Title, defaultTitle(c))))
	for _, t := range c.Tables {
		if len(c.Tables) > 1 {
			m.Heading(title(c, t))
		}
		m.results(c, t, options.Gates)
		if err := card.addCharts(m, c, t); err != nil {
			return nil, err
		}
		m.once(func() { m.faults(t, options.Gates) })
		m.once(func() { m.files(t) })
		m.Heading("Method")
		m.facts(protocolOf(t, whole))
		m.once(func() { m.reproduction(t, options) })
		card.advise(t, options)
	}
	card.Markdown = strings.Join(m.blocks, "\n\n") + "\n"
	return card, nil
}

func (card *Card) advise(t *comparison.Table, options CardOptions) {
	add := func(advice string) {
		if !slices.Contains(card.Advice, advice) {
			card.Advice = append(card.Advice, advice)
		}
	}
	if pack := options.packOf(t); pack != "" && !hub.IsAddress(pack) && !isPacked(t.Rows[0]) {
		add("The card's command needs a pack. Write it with `" + display.Shell("census", "pack", "-o", pack) +
			"`, and publish it with the card if you may share the corpus.")
	}
	if recipeGrid(t) == nil && options.packOf(t) != "" {
		add("These results hold no recipes or importance matrices. `census run verify --fresh` records them.")
	}
}

// once drops a section that an earlier table has word for word, as the tables of two corpora do.
func (m *markdown) once(write func()) {
	start := len(m.blocks)
	write()
	if strings.Contains(strings.Join(m.blocks[:start], "\n"), strings.Join(m.blocks[start:], "\n")) {
		m.blocks = m.blocks[:start]
	}
}

func (m *markdown) results(c *comparison.Comparison, t *comparison.Table, gates bool) {
	if slices.ContainsFunc(t.Rows, scoredCandidate) {
		m.text(fmt.Sprintf("Each file was given the same text (%s) as %s, and their predictions of each next token "+
			"were compared. A lower KL divergence and a higher top-1 agreement mean closer to that reference. "+
			"They do not measure quality on any task.", t.Corpus, cmp.Or(t.Reference, "the reference")))
	}
	if t.Apart != nil {
		m.text(apart(t))
	}
	columns := cardColumns(t, gates)
	grids := gridsOf(t, columns)
	m.grid(grids[0])
	if gates {
		m.text(conclusion(c, t))
	} else if faulty := candidates(t, hasFailed); len(faulty) > 0 {
		m.text(fmt.Sprintf("A fault was found in %s; see below.", named(faulty)))
	}
	for _, grid := range grids[1:] {
		m.grid(grid)
	}
	notes := slices.Concat(spreadNotes(t), legendOf(t), notesOnRows(t))
	if hasRanges(columns) {
		notes = slices.Insert(notes, 0, note{Text: rangesNote})
	}
	if gates {
		notes = append(notes, notesOnVerdicts(t)...)
	}
	var items []string
	for _, n := range notes {
		items = append(items, n.String())
	}
	m.list(items)
}

func hasFailed(row *comparison.Row) bool { return row.Verdict == evidence.VerdictFail }

// cardColumns puts a fault next to its file's name, since a wide table scrolls.
func cardColumns(t *comparison.Table, gates bool) []column {
	state := columnOf("fault", false, t.Rows, faultCell)
	if gates {
		state = columnOf(titleVerdict, false, t.Rows, verdictCell)
	}
	needles, _ := needleColumns(t)
	speed, _ := speedColumns(t)
	return filled(slices.Concat(
		[]column{
			columnOf(titleName, false, t.Rows, func(row *comparison.Row) cell {
				name := nameCell(row)
				name.link = linkTo(row, "")
				return name
			}),
			state,
			columnOf("engine", false, t.Rows, func(row *comparison.Row) cell { return cell{Text: ownEngine(t, row)} }),
			columnOf("size", true, t.Rows, sizeCell),
			columnOf("mean KL", true, t.Rows, metricCell(evidence.KLMean)),
		},
		percentileColumns(t),
		[]column{
			columnOf(titleTop1, true, t.Rows, metricCell(evidence.Top1)),
			columnOf(titleRMS, true, t.Rows, rmsCell),
			columnOf("ppl", true, t.Rows, pplCell),
			columnOf(titleRetrieval, true, t.Rows, retrievalCell),
		},
		needles, speed,
	)...)
}

// ownEngine is empty where all rows ran on one engine.
func ownEngine(t *comparison.Table, row *comparison.Row) string {
	engine := engineOf(t, row)
	if slices.ContainsFunc(t.Rows, func(other *comparison.Row) bool { return engineOf(t, other) != engine }) {
		return engine
	}
	return ""
}

// drawing is a chart as a file of its own. Its measures are in pixels.
type drawing struct {
	*chart
	Style                    template.CSS
	Width, PlotWidth, Bottom float64
	Legend                   string
	LegendAt                 float64
	Entries                  []placedEntry
}

type placedEntry struct {
	keyEntry
	Y float64
}

func (card *Card) addCharts(m *markdown, c *comparison.Comparison, t *comparison.Table) error {
	const width, plotWidth, aroundPlot, lineHeight = 800, 700, 108, 18
	for _, metric := range []evidence.Metric{evidence.KLMean, evidence.Top1} {
		plot := sizeChart(t, metric, layout{width: plotWidth})
		if plot == nil {
			continue
		}
		d := drawing{chart: plot, Width: width, PlotWidth: plotWidth}
		d.Style = template.CSS(chartStyle) //nolint:gosec // our own file
		d.Legend, d.LegendAt = sizeLegend(plot), plot.Height+aroundPlot
		for i, entry := range plot.Key {
			d.Entries = append(d.Entries, placedEntry{entry, d.LegendAt + float64(i+1)*lineHeight + 6})
		}
		d.Bottom = d.LegendAt + float64(len(d.Entries)+1)*lineHeight + 2
		var svg bytes.Buffer
		if err := render(&svg, "drawing", d); err != nil {
			return err
		}
		name := "census-" + strings.TrimSuffix(string(metric), "_mean")
		if number := slices.Index(c.Tables, t) + 1; number > 1 {
			name += fmt.Sprint("-", number)
		}
		name += ".svg"
		card.Charts[name] = svg.Bytes()
		m.block("![" + plot.Description + "](" + name + ")")
	}
	return nil
}

// sizeLegend explains what a chart against size has of its marks.
func sizeLegend(c *chart) string {
	text := "Filled points have the lowest KL for their size."
	if slices.ContainsFunc(c.Dots, func(d dot) bool { return strings.Contains(d.Class, "failed") }) {
		text += " Red ones fail."
	}
	if slices.ContainsFunc(c.Lines, func(l line) bool { return l.Class == "whisker" }) {
		text += " Bars are 95% intervals."
	}
	return text
}
