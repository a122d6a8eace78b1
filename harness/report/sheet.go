package report

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/pkg/twwidth"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
	"golang.org/x/term"

	"census/harness/display"
)

// tone is how much a piece of text should stand out. The page uses it as a class.
type tone string

const (
	normal  tone = ""
	strong  tone = "strong"
	quiet   tone = "quiet"
	good    tone = "good"
	caution tone = "caution"
	bad     tone = "bad"
)

var ansi = map[tone]string{strong: "1", quiet: "2", good: "32", caution: "33", bad: "1;31"}

const (
	minWidth = 80
	maxWidth = 120
	// minNameWidth is how narrow the first column gets before other columns move to a second grid.
	minNameWidth = 12
)

// Sheet gathers terminal output, that of reports and that of other commands which are laid out like them.
// Any text is safe to give it, since all of it passes through display.Line on its way in.
type Sheet struct {
	to     io.Writer
	out    strings.Builder
	width  int
	colour bool
	err    error
}

// NewSheet starts output that Flush writes to w.
func NewSheet(w io.Writer) *Sheet {
	s := &Sheet{to: w, width: minWidth}
	if file, isFile := w.(*os.File); isFile {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			s.width = min(max(width, minWidth), maxWidth)
			s.colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		}
	}
	return s
}

// Flush writes the sheet.
func (s *Sheet) Flush() error {
	_, err := io.WriteString(s.to, strings.TrimRight(s.out.String(), "\n")+"\n")
	return errors.Join(s.err, err)
}

func (s *Sheet) paint(t tone, text string) string {
	if !s.colour || t == normal {
		return text
	}
	return "\x1b[" + ansi[t] + "m" + text + "\x1b[0m"
}

// Gap leaves one empty line, however often it is called.
func (s *Sheet) Gap() {
	if s.out.Len() > 0 && !strings.HasSuffix(s.out.String(), "\n\n") {
		s.out.WriteByte('\n')
	}
}

// Paragraph wraps text, and indents it to the end of its lead.
func (s *Sheet) Paragraph(lead, text string) { s.paragraph(normal, lead, text) }

func (s *Sheet) paragraph(t tone, lead, text string) {
	indent := twwidth.WidthNoCache(lead)
	for _, line := range wrap(display.Line(text), s.width-indent) {
		s.out.WriteString(lead + s.paint(t, line) + "\n")
		lead = strings.Repeat(" ", indent)
	}
}

// word is text that no line should end within. A command in backquotes is one word, so that it can be pasted.
var word = regexp.MustCompile("(?:`[^` ][^`]*`|[^ ])+")

// wrap breaks between words, and within one that is too long unless it is a command.
// tablewriter's own wrapping lets every such word overflow.
func wrap(text string, width int) []string {
	var lines []string
	for len(text) > width && twwidth.WidthNoCache(text) > width {
		end, used := 0, 0
		for i, r := range text {
			end, used = i, used+twwidth.WidthNoCache(string(r))
			if used > width {
				break
			}
		}
		end = lineEnd(text, end)
		if end == len(text) {
			break
		}
		lines, text = append(lines, text[:end]), strings.TrimPrefix(text[end:], " ")
	}
	return append(lines, text)
}

// lineEnd chooses where to break a text of which the bytes before limit fit.
func lineEnd(text string, limit int) int {
	for _, at := range word.FindAllStringIndex(text, limit) {
		switch start, end := at[0], at[1]; {
		case end <= limit:
		case start > 1:
			return min(start-1, limit)
		case strings.Count(text[start:end], "`") > 1:
			return end
		default:
			if hyphen := strings.LastIndexAny(text[:limit], "-/,"); hyphen > limit/3 {
				return hyphen + 1
			}
			return limit
		}
	}
	return limit
}

// Table aligns the columns from firstNumber up to endNumbers to the right.
func (s *Sheet) Table(titles []string, rows [][]string, firstNumber, endNumbers int) {
	columns := make([]column, len(titles))
	for i, title := range titles {
		columns[i] = column{Title: title, Numeric: firstNumber <= i && i < endNumbers}
		for _, row := range rows {
			columns[i].Cells = append(columns[i].Cells, cell{Text: row[i]})
		}
	}
	s.grid(columns)
	s.Gap()
}

// grid prints columns within the width.
// The first names the rows: it wraps if it must, and is repeated if the others need two grids.
func (s *Sheet) grid(columns []column) {
	name, rest := columns[0], columns[1:]
	room := func(shown []column, gap int) int {
		left := s.width
		for _, c := range shown {
			left -= c.width() + gap
		}
		return left
	}
	for len(rest) > 0 {
		count := len(rest)
		for count > 1 && room(rest[:count], 1) < min(name.width(), minNameWidth) {
			count--
		}
		gap := 2
		if room(rest[:count], gap) < name.width() {
			gap = 1
		}
		s.Gap()
		s.draw(append([]column{name}, rest[:count]...), max(minNameWidth, room(rest[:count], gap)), gap)
		rest = rest[count:]
	}
}

func (c column) width() int {
	text, mark := twwidth.WidthNoCache(display.Line(c.Title)), c.markWidth()
	for _, cell := range c.Cells {
		text = max(text, twwidth.WidthNoCache(display.Line(cell.Text))+mark)
	}
	return text
}

// markWidth is kept free in every cell of a column with marks, so that its digits line up.
func (c column) markWidth() int {
	width := 0
	for _, cell := range c.Cells {
		width = max(width, len(cell.Mark))
	}
	return width
}

func (s *Sheet) draw(columns []column, nameWidth, gap int) {
	var titles []string
	var alignment tw.Alignment
	rows := make([][]string, len(columns[0].Cells))
	for i, c := range columns {
		titles = append(titles, s.paint(strong, display.Line(c.Title)))
		alignment = append(alignment, map[bool]tw.Align{true: tw.AlignRight, false: tw.AlignLeft}[c.Numeric])
		markWidth := c.markWidth()
		for row, cell := range c.Cells {
			lines := []string{display.Line(cell.Text) + cell.Mark + strings.Repeat(" ", markWidth-len(cell.Mark))}
			if i == 0 {
				lines = wrap(lines[0], nameWidth)
			}
			for n, line := range lines {
				lines[n] = s.paint(cell.Tone, line)
			}
			rows[row] = append(rows[row], strings.Join(lines, "\n"))
		}
	}
	var drawn strings.Builder
	table := tablewriter.NewTable(&drawn,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders:  tw.BorderNone,
			Symbols:  tw.NewSymbolCustom("rule").WithRow("─").WithCenter("─").WithColumn(" "),
			Settings: tw.Settings{Separators: tw.Separators{BetweenColumns: tw.On}},
		})),
		tablewriter.WithPadding(tw.Padding{Right: strings.Repeat(" ", gap-1), Overwrite: true}),
		tablewriter.WithAlignment(alignment),
		tablewriter.WithTrimSpace(tw.Off),
		tablewriter.WithHeaderAutoFormat(tw.Off),
		tablewriter.WithHeaderAutoWrap(tw.WrapNone),
		tablewriter.WithRowAutoWrap(tw.WrapNone),
	)
	table.Header(titles)
	s.err = errors.Join(s.err, table.Bulk(rows), table.Render())
	for line := range strings.Lines(drawn.String()) {
		if strings.HasPrefix(line, "──") { // the rule runs on under the last column's padding
			line = strings.Replace(line, "─", "", gap-1)
		}
		s.out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}
