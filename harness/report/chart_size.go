package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"census/harness/evidence"
	"census/harness/report/comparison"
)

// sizeChart draws kl_mean or top1 against size. It is nil where there is nothing to draw.
func sizeChart(t *comparison.Table, metric evidence.Metric, layouts ...layout) *chart {
	rows := slices.DeleteFunc(slices.Clone(t.Rows), func(row *comparison.Row) bool {
		_, scored := row.Metrics[metric]
		return !scored || row.Job(evidence.StageCand) == nil || row.Bytes == 0
	})
	if len(rows) == 0 {
		return nil
	}
	slices.SortStableFunc(rows, func(a, b *comparison.Row) int { return cmp.Compare(a.Bytes, b.Bytes) })
	smallest, largest := float64(rows[0].Bytes), float64(rows[len(rows)-1].Bytes)
	scaled, prefix := humanize.ComputeSI(largest)
	unit, margin := largest/scaled, max(largest-smallest, largest/10)/20
	x := linearAxis(max(0, smallest-margin)/unit, (largest+margin)/unit, 6)

	const leastHeight, heightPerRow, greatestHeight = 320, 16, 900
	c := &chart{XTitle: "size, " + prefix + "B", XTicks: x.marks(x.x)}
	c.Height = float64(min(max(leastHeight, heightPerRow*len(rows)), greatestHeight))
	var values []float64
	for _, row := range rows {
		values = append(values, row.Metrics[metric], max(row.Metrics[metric], row.Intervals[metric].High))
	}
	var y axis
	name := titleKL
	if metric == evidence.KLMean {
		y = c.klAxis(values, levelsOf(t))
	} else {
		y, name = c.top1Axis(values), titleTop1
	}

	var key []keyEntry
	var frontier *dot
	for _, row := range rows {
		value := metricCell(metric)(row)
		d := dot{X: x.x(float64(row.Bytes) / unit), Y: y.y(row.Metrics[metric]), Class: "other", Row: idOf(t, row)}
		entry := keyEntry{Name: row.Label, Detail: size(row.Bytes) + ", " + name + " " + value.Text, Row: d.Row}
		if row.Verdict == evidence.VerdictFail {
			d.Class, entry.Class, entry.Detail = "other failed", "failed", entry.Detail+", fails"
		} else if row.BestForSize || len(rows) == 1 {
			d.Class = "best"
			if frontier != nil && metric == evidence.KLMean {
				c.Lines = append(c.Lines, line{frontier.X, frontier.Y, d.X, d.Y, "frontier", 0})
			}
			frontier = &d
		}
		d.Title = entry.Name + ": " + entry.Detail
		if interval, estimated := row.Intervals[metric]; estimated {
			d.Title += " (" + value.Range + ")"
			c.whisker(d, y, interval)
		}
		c.Dots, key = append(c.Dots, d), append(key, entry)
	}
	c.identify(key, layouts...)
	return c
}

func idOf(t *comparison.Table, row *comparison.Row) rowID {
	return rowID(slices.Index(t.Rows, row) + 1)
}

// levelsOf gives the noise floor and the gate on mean KL.
func levelsOf(t *comparison.Table) map[string]float64 {
	levels := map[string]float64{}
	for _, row := range t.Rows {
		if kl := row.Metrics[evidence.KLMean]; row.Role == comparison.Floor && kl > 0 {
			levels["noise floor"] = kl
		}
	}
	for _, gate := range t.Gates {
		if gate.Stage == evidence.StageCand && gate.Metric == evidence.KLMean && gate.Bound == evidence.Max {
			levels["gate"] = gate.Limit
		}
	}
	return levels
}

// klAxis is logarithmic unless a value is zero. It draws the levels too.
func (c *chart) klAxis(kls []float64, levels map[string]float64) axis {
	// A level far from every point would squeeze them together. It is named at the edge instead.
	const far = 20
	lowest, highest := slices.Min(kls), slices.Max(kls)
	for _, level := range levels {
		if level > lowest/far && level < highest*far {
			kls = append(kls, level)
		}
	}
	y := linearAxis(0, max(0, slices.Max(kls)), 5)
	c.Description, c.YTitle = "Mean KL against file size", "Mean KL in nats"
	if slices.Min(kls) > 0 {
		y = logAxis(slices.Min(kls), slices.Max(kls))
		c.YTitle += ", on a log scale"
	}
	c.YTicks = y.marks(y.y)
	for _, name := range slices.Sorted(maps.Keys(levels)) {
		level := levels[name]
		l := label{X: 100, Y: y.y(level), DY: -5, Anchor: "end", Text: fmt.Sprintf("%s %.3g", name, level)}
		switch {
		case level < y.low:
			l.X, l.Anchor, l.Text = 0, "start", "↓ "+l.Text
		case level > y.high:
			l.Text = "↑ " + l.Text
		default:
			c.Lines = append(c.Lines, line{0, l.Y, 100, l.Y, "level", 0})
		}
		c.Labels = append(c.Labels, l)
	}
	return y
}

func (c *chart) top1Axis(shares []float64) axis {
	const margin = 0.02
	y := linearAxis(max(0, slices.Min(shares)-margin), min(1, slices.Max(shares)+margin), 5)
	c.Description, c.YTitle = "Top-1 agreement against file size", "Same top token as the reference"
	for _, share := range y.ticks {
		c.YTicks = append(c.YTicks, tick{y.y(share), fmt.Sprintf("%.4g%%", 100*share)})
	}
	return y
}
