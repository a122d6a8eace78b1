package report

import (
	"math"
	"strconv"
)

// chart is drawn as SVG by the page's template. Places are in percent of the plot, from its top left,
// so that it fills any width while its text keeps its size. The page's styles give it its colours.
type chart struct {
	// Description is read out in place of the drawing.
	Description    string
	XTitle, YTitle string
	XTicks, YTicks []tick
	Lines          []line
	Dots           []dot
	Labels         []label
	// Height is that of the plot in pixels, where the styles do not set it.
	Height float64
	// Key explains the numbers that stand in place of names. KeyClass is the layout that needs it, unless all do.
	Key      []keyEntry
	KeyClass string
}

type tick struct {
	At   float64
	Text string
}

type line struct {
	X1, Y1, X2, Y2 float64
	Class          string
	Row            rowID
}

type dot struct {
	X, Y         float64
	Class, Title string
	Row          rowID
}

// label is DX and DY pixels from its place.
type label struct {
	X, Y, DX, DY        float64
	Anchor, Text, Class string
	Row                 rowID
}

type keyEntry struct {
	Number, Name, Detail, Class string
	Row                         rowID
}

// rowID is a row's place in its table, from 1. It lets the page hide all that shows that row. Zero is no row.
type rowID int

// axis maps values to percent.
type axis struct {
	low, high float64
	log       bool
	ticks     []float64
}

// linearAxis covers low to high with about that many round steps.
func linearAxis(low, high float64, steps int) axis {
	if high-low <= 1e-9*math.Abs(high) {
		margin := max(math.Abs(high)/100, 1e-9)
		low, high = low-margin, high+margin
	}
	rough := (high - low) / float64(steps)
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if factor*step >= rough {
			step *= factor
			break
		}
	}
	a := axis{low: math.Floor(low/step) * step, high: math.Ceil(high/step) * step}
	for i := range int(math.Round((a.high-a.low)/step)) + 1 {
		a.ticks = append(a.ticks, a.low+float64(i)*step)
	}
	return a
}

// logAxis covers positive values with a little room at each end.
func logAxis(low, high float64) axis {
	a := axis{low: low / 1.6, high: high * 1.6, log: true}
	factors := []float64{1, 2, 5}
	if a.high/a.low > 500 {
		factors = factors[:1]
	}
	for exponent := math.Floor(math.Log10(a.low)); exponent <= math.Log10(a.high); exponent++ {
		for _, factor := range factors {
			if value := factor * math.Pow(10, exponent); value >= a.low && value <= a.high {
				a.ticks = append(a.ticks, value)
			}
		}
	}
	return a
}

func (a axis) x(value float64) float64 {
	value = min(max(value, a.low), a.high)
	share := (value - a.low) / (a.high - a.low)
	if a.log {
		share = math.Log(value/a.low) / math.Log(a.high/a.low)
	}
	return math.Round(1e4*share) / 100
}

func (a axis) y(value float64) float64 { return math.Round(100*(100-a.x(value))) / 100 }

func (a axis) marks(place func(float64) float64) []tick {
	ticks := make([]tick, len(a.ticks))
	for i, value := range a.ticks {
		ticks[i] = tick{place(value), strconv.FormatFloat(value, 'g', 7, 64)}
	}
	return ticks
}
