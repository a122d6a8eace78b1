package report

import (
	"cmp"
	"io"
	"regexp"
	"strings"

	"census/harness/display"
	"census/harness/report/comparison"
)

// Markdown prints each table with its files and its protocol under it.
func Markdown(w io.Writer, c *comparison.Comparison, detail bool) error {
	m := new(markdown)
	for _, t := range c.Tables {
		m.block("### " + escaped(cmp.Or(title(c, t), "Checkpoints")))
		if apart := apart(t); apart != "" {
			m.remark(apart)
		}
		columns := columnsOf(t)
		for _, grid := range append(gridsOf(t, columns), spreadGrid(t)) {
			m.grid(grid)
		}
		m.text(conclusion(c, t))
		var items []string
		if hasRanges(columns) {
			items = append(items, rangesNote)
		}
		for _, n := range append(spreadNotes(t), notesOf(t)...) {
			items = append(items, n.String())
		}
		for _, f := range findingsOf(c, t) {
			items = append(items, f.Word()+" "+f.String())
		}
		m.list(items)
		writePairs(m, t)
		writeExplanations(m, t)
		m.files(t)
		m.Heading("Protocol")
		m.facts(protocolOf(t, whole))
		if detail {
			for _, row := range t.Rows {
				writeDetail(m, row)
			}
		}
	}
	_, err := io.WriteString(w, strings.Join(m.blocks, "\n\n")+"\n")
	return err
}

type markdown struct {
	blocks []string
	// isCard makes the headings larger, and puts each interval under its figure to keep a table narrow.
	isCard bool
}

func (m *markdown) block(lines ...string) {
	if len(lines) > 0 {
		m.blocks = append(m.blocks, strings.Join(lines, "\n"))
	}
}

func (m *markdown) Heading(text string) {
	if m.isCard {
		m.block("## " + escaped(text))
	} else {
		m.block("#### " + escaped(text))
	}
}

func (m *markdown) files(t *comparison.Table) {
	if files := filesGrid(t); files != nil {
		m.Heading("Files")
		m.grid(files)
		m.grid(recipeGrid(t))
	}
}

func (m *markdown) remark(text string) { m.block(escaped(text)) }

func (m *markdown) list(items []string) {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = "- " + escaped(item)
	}
	m.block(lines...)
}

func (m *markdown) facts(facts []fact) {
	items := make([]string, len(facts))
	for i, f := range facts {
		items[i] = strings.TrimPrefix(f.Name+": "+f.Value, ": ")
	}
	m.list(items)
}

func (m *markdown) grid(columns []column) {
	if len(columns) == 0 {
		return
	}
	lines := make([]string, 2+len(columns[0].Cells))
	for _, c := range columns {
		lines[0] += "| " + escaped(c.Title) + " "
		lines[1] += map[bool]string{true: "|--:", false: "|:--"}[c.Numeric]
		for row, cell := range c.Cells {
			lines[2+row] += "| " + m.cell(cell) + " "
		}
	}
	for i := range lines {
		lines[i] += "|"
	}
	m.block(lines...)
}

func (m *markdown) cell(c cell) string {
	text := inline(strings.TrimSpace(c.Text + " " + c.Mark))
	switch {
	case c.link != "":
		text = "[" + text + "](" + linkEscaper.Replace(c.link) + ")"
	case c.code && text == c.Text:
		text = "`" + text + "`"
	case m.isCard && c.Tone == bad:
		text = "**" + text + "**"
	}
	switch {
	case c.Range == "":
		return text
	case m.isCard:
		return text + "<br><sub>" + inline(c.Range) + "</sub>"
	}
	return text + " (" + inline(c.Range) + ")"
}

// linkEscaper covers what an escaped URL may still hold that would end a link, or start an entity or mathematics.
var linkEscaper = strings.NewReplacer("(", "%28", ")", "%29", "&", "%26", "$", "%24")

var (
	// markup also matches whole words, so that it can pass over an underscore within one, which is no emphasis: Q4_K_M.
	markup = regexp.MustCompile(
		"(?i)(?:[a-z0-9]+_)*www\\.|://|\\\\[()]|[a-z0-9]+(?:_[a-z0-9]+)+|[\\\\`*_\\[\\]<>|&~$#{}]")
	// blockStart would open a list or a rule.
	blockStart = regexp.MustCompile(`^(\d*)([-+=]|[.)](?: |$))`)
)

// inline keeps text from being read as emphasis, a link, HTML, mathematics or the end of a cell.
func inline(text string) string {
	return markup.ReplaceAllStringFunc(display.Line(text), func(found string) string {
		if len(found) == 1 {
			return `\` + found
		}
		return unlink.Replace(found)
	})
}

// unlink also spells a backslash before a bracket as an entity, since the Hub takes two there for mathematics.
var unlink = strings.NewReplacer(".", `\.`, ":", `\:`, `\`, "&#92;")

// escaped is inline for text that starts a line.
func escaped(text string) string {
	return blockStart.ReplaceAllString(inline(strings.TrimSpace(text)), `$1\$2`)
}
