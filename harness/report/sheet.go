package report

import (
	"io"

	"census/harness/evidence"
)

// Sheet lays out another command's output as reports are laid out. Any text is safe to give it.
type Sheet struct {
	screen *screen
	out    io.Writer
}

// NewSheet starts output that Flush writes to w.
func NewSheet(w io.Writer) Sheet { return Sheet{newScreen(w), w} }

// Heading starts a section.
func (s Sheet) Heading(text string) { s.screen.heading(text) }

// Gap leaves an empty line.
func (s Sheet) Gap() { s.screen.gap() }

// Paragraph wraps text, and indents it to the end of its lead.
func (s Sheet) Paragraph(lead, text string) { s.screen.paragraph(normal, lead, text) }

// Table aligns the columns from firstNumber up to endNumbers to the right.
func (s Sheet) Table(titles []string, rows [][]string, firstNumber, endNumbers int) {
	columns := make([]column, len(titles))
	for i, title := range titles {
		columns[i] = column{Title: title, Numeric: firstNumber <= i && i < endNumbers}
		for _, row := range rows {
			columns[i].Cells = append(columns[i].Cells, cell{Text: row[i]})
		}
	}
	s.screen.grid(columns)
	s.screen.gap()
}

// Flush writes the sheet.
func (s Sheet) Flush() error { return s.screen.flush(s.out) }

// Number writes a metric as tables show it.
func Number(metric evidence.Metric, value float64) string { return number(metric, value) }
