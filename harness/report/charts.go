package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

// positionChart gives each band the same width, so that a fault near the start shows as well as one near the end.
func positionChart(row *comparison.Row) *chart {
	bands := row.ByPosition.Bands
	highest := 0.0
	for _, band := range bands {
		highest = max(highest, band.KL, cmp.Or(band.Interval, new(stats.Interval)).High)
	}
	x, y := axis{high: float64(len(bands))}, linearAxis(0, cmp.Or(highest, 1e-6), 3)
	c := &chart{Description: "KL of " + row.Label + " by position", XTitle: "tokens of context", YTicks: y.marks(y.y)}
	for i, band := range bands {
		if i%((len(bands)+3)/4) == 0 && i < len(bands)-1 {
			c.XTicks = append(c.XTicks, tick{x.x(float64(i)), count(band.From)})
		}
		d := dot{X: x.x(float64(i) + 0.5), Y: y.y(band.KL), Class: "best"}
		d.Title = fmt.Sprintf("%s to %s: %s", count(band.From), count(band.To), Number(evidence.KLMean, band.KL))
		if band.Interval != nil {
			c.whisker(d, y, *band.Interval)
		}
		c.join(d)
	}
	c.XTicks = append(c.XTicks, tick{100, count(bands[len(bands)-1].To)})
	return c
}

func (c *chart) whisker(d dot, y axis, interval stats.Interval) {
	c.Lines = append(c.Lines, line{d.X, y.y(interval.Low), d.X, y.y(interval.High), "whisker", d.Row})
}

func (c *chart) join(d dot) {
	if n := len(c.Dots); n > 0 {
		c.Lines = append(c.Lines, line{c.Dots[n-1].X, c.Dots[n-1].Y, d.X, d.Y, "series", 0})
	}
	c.Dots = append(c.Dots, d)
}

// historyChart follows the first of KL, perplexity and retrieval that was measured twice in full.
// It is nil if none was.
func historyChart(series *comparison.Series) *chart {
	for _, metric := range []evidence.Metric{evidence.KLMean, evidence.PPL, evidence.HitRate} {
		steps := slices.DeleteFunc(slices.Clone(series.Steps), func(step comparison.Step) bool {
			_, measured := step.Metrics[metric]
			return !measured || step.Partial
		})
		if len(steps) < 2 {
			continue
		}
		low, high := math.Inf(1), math.Inf(-1)
		for _, step := range steps {
			low, high = min(low, step.Metrics[metric]), max(high, step.Metrics[metric])
		}
		// The margin keeps a move in the last digit from filling the chart.
		x := axis{low: -0.5, high: float64(len(steps)) - 0.5}
		y := linearAxis(low-math.Abs(low)/100, high+math.Abs(high)/100, 3)
		c := &chart{
			Description: fmt.Sprintf("%s of %s over time", metric, series.Checkpoint),
			XTitle:      string(metric) + " by run", YTicks: y.marks(y.y),
		}
		for i, step := range steps {
			d := dot{X: x.x(float64(i)), Y: y.y(step.Metrics[metric]), Class: "best"}
			d.Title = step.Started.UTC().Format(time.DateOnly) + ": " + Number(metric, step.Metrics[metric])
			if len(step.Changes) > 0 {
				d.Class, d.Title = "other", d.Title+"; "+changes(step.Changes)
			}
			if step.Status == evidence.Failed {
				d.Class += " failed"
			}
			c.join(d)
			if i == 0 || i == len(steps)-1 {
				c.XTicks = append(c.XTicks, tick{d.X, step.Started.UTC().Format("2 Jan")})
			}
		}
		return c
	}
	return nil
}
