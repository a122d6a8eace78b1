package report

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/olekukonko/tablewriter/pkg/twwidth"

	"census/harness/display"
)

// layout is the narrowest plot, in pixels, at which a class of labels is shown. A wider one only moves them apart.
type layout struct {
	class string
	width float64
}

const (
	letterWidth = 7.8
	labelHeight = 14
	// nameReach is how far from its dot a name may stand, in pixels. A number may stand anywhere.
	nameReach = 40
)

// identify ties a label to each dot with a line. The labels are names if all of those fit, and otherwise numbers.
// The key has an entry for each dot.
func (c *chart) identify(key []keyEntry, layouts ...layout) {
	var names, numbers []string
	for i := range key {
		key[i].Number = strconv.Itoa(i + 1)
		names, numbers = append(names, key[i].Name), append(numbers, key[i].Number)
	}
	for _, at := range layouts {
		labels, leaders := c.place(withoutCommonStart(names), at, nameReach)
		if len(labels) < len(names) {
			labels, leaders = c.place(numbers, at, c.Height)
			c.KeyClass = at.class
			if c.Key != nil {
				c.KeyClass = ""
			}
			c.Key = key
		}
		c.Labels, c.Lines = append(c.Labels, labels...), append(c.Lines, leaders...)
	}
}

// withoutCommonStart drops the words that all names start with, which tell none of them apart.
func withoutCommonStart(names []string) []string {
	for len(names) > 1 {
		start := names[0][:strings.IndexAny(names[0], "-/ ")+1]
		differs := func(name string) bool { return !strings.HasPrefix(name, start) || name == start }
		if start == "" || slices.ContainsFunc(names, differs) {
			break
		}
		names = slices.Clone(names)
		for i := range names {
			names[i] = names[i][len(start):]
		}
	}
	return names
}

type point struct{ x, y float64 }

type box struct{ left, top, right, bottom float64 }

func (b box) meets(other box) bool {
	return b.left < other.right && other.left < b.right && b.top < other.bottom && other.top < b.bottom
}

func around(p point, radius float64) box {
	return box{p.x - radius, p.y - radius, p.x + radius, p.y + radius}
}

// boxOf is the room that a text takes on one side of a point.
func boxOf(text string, p point, anchor string) box {
	width := 4 + letterWidth*float64(twwidth.WidthNoCache(display.Line(text)))
	if anchor == "end" {
		p.x -= width
	}
	return box{p.x, p.y - labelHeight/2, p.x + width, p.y + labelHeight/2}
}

// leader is the line from a dot to its label.
type leader struct{ from, to point }

func (l leader) crosses(b box) bool {
	bounds := box{min(l.from.x, l.to.x), min(l.from.y, l.to.y), max(l.from.x, l.to.x), max(l.from.y, l.to.y)}
	if !bounds.meets(b) {
		return false
	}
	side := func(x, y float64) float64 {
		return (l.to.x-l.from.x)*(y-l.from.y) - (l.to.y-l.from.y)*(x-l.from.x)
	}
	corners := []float64{side(b.left, b.top), side(b.right, b.top), side(b.left, b.bottom), side(b.right, b.bottom)}
	return slices.Min(corners) < 0 && slices.Max(corners) > 0
}

// canvas is what is already drawn on a plot.
type canvas struct {
	box
	dots    []point
	labels  []box
	leaders []leader
}

// cost is how hard a label would be to trace to its dot, and infinite where it would cover something.
func (c *canvas) cost(l leader, b box) float64 {
	const overDot, overLabel = 60, 200
	if b.left < c.left || b.right > c.right || b.top < c.top || b.bottom > c.bottom ||
		slices.ContainsFunc(c.labels, b.meets) {
		return math.Inf(1)
	}
	cost := math.Hypot(l.to.x-l.from.x, l.to.y-l.from.y)
	for _, p := range c.dots {
		if b.meets(around(p, 6)) {
			return math.Inf(1)
		}
		if p != l.from && l.crosses(around(p, 3)) {
			cost += overDot
		}
	}
	for _, other := range c.labels {
		if l.crosses(other) {
			cost += overLabel
		}
	}
	for _, other := range c.leaders {
		if other.crosses(b) {
			cost += overLabel
		}
	}
	return cost
}

// best finds the clearest place for a label within reach of its dot. The anchor is empty where there is none.
func (c *canvas) best(text string, from point, reach float64) (to point, anchor string) {
	const nearest, step, directions = 11, 7, 24
	least := math.Inf(1)
	for radius := float64(nearest); radius <= min(reach, least); radius += step {
		for direction := range directions {
			sin, cos := math.Sincos(2 * math.Pi * (float64(direction) - 2.5) / directions)
			end, side := point{from.x + radius*cos, from.y + radius*sin}, "start"
			if cos < 0 {
				side = "end"
			}
			// A place must be clearly better to win, so that rounding does not choose between equals.
			if cost := c.cost(leader{from, end}, boxOf(text, end, side)); cost < least-0.01 {
				least, to, anchor = cost, end, side
			}
		}
	}
	return to, anchor
}

// place gives each dot its text, and leaves out one for which there is no room.
func (c *chart) place(texts []string, at layout, reach float64) (labels []label, leaders []line) {
	const overhang, gap = 10, 2
	pixels := func(x, y float64) point { return point{x * at.width / 100, y * c.Height / 100} }
	drawn := canvas{box: box{0, -overhang, at.width + overhang, c.Height}}
	for _, d := range c.Dots {
		drawn.dots = append(drawn.dots, pixels(d.X, d.Y))
	}
	for _, l := range c.Labels {
		if l.Row == 0 {
			p := pixels(l.X, l.Y)
			drawn.labels = append(drawn.labels, boxOf(l.Text, point{p.x, p.y + l.DY - 4}, l.Anchor))
		}
	}
	for i, d := range c.Dots {
		to, anchor := drawn.best(texts[i], drawn.dots[i], reach)
		if anchor == "" {
			continue
		}
		drawn.labels = append(drawn.labels, boxOf(texts[i], to, anchor))
		drawn.leaders = append(drawn.leaders, leader{drawn.dots[i], to})
		l := label{
			X: math.Round(1e4*to.x/at.width) / 100, Y: math.Round(1e4*to.y/c.Height) / 100, DX: gap, DY: 4,
			Anchor: anchor, Text: texts[i], Class: "name " + at.class, Row: d.Row,
		}
		if anchor == "end" {
			l.DX = -gap
		}
		labels, leaders = append(labels, l), append(leaders, line{d.X, d.Y, l.X, l.Y, "leader " + at.class, d.Row})
	}
	return labels, leaders
}
