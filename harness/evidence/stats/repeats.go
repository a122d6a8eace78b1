package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Repeats gives the geometric mean of some positive measurements of one thing, such as a rate, and Student's
// interval on the log scale. With a single measurement there is no interval, and only Value is set.
func Repeats(samples []float64) (interval Interval, estimated bool) {
	if len(samples) == 1 {
		return Interval{Value: samples[0]}, false
	}
	if len(samples) == 0 || slices.Min(samples) <= 0 {
		return Interval{}, false
	}
	logs := make([]float64, len(samples))
	for i, sample := range samples {
		logs[i] = math.Log(sample)
	}
	return independent(logs).ratio(), true
}

// independent estimates the mean of at least two independent values.
func independent(values []float64) estimate {
	mean, deviation := stat.MeanStdDev(values, nil)
	n := float64(len(values))
	return estimate{mean, deviation / math.Sqrt(n), distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(1 - Alpha/2)}
}
