package stats

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat/distuv"

	"census/harness/evidence"
)

// PortionRemoved is the share of a total that a change takes away, from each window's sum before and after.
// The windows must lie far apart, since they count as independent. The error is that of a ratio estimator.
func PortionRemoved(before, after []float64) evidence.Portion {
	const fewestWindows = 3
	total, n := floats.Sum(before), float64(len(before))
	if total <= 0 {
		return evidence.Portion{}
	}
	left := floats.Sum(after) / total
	portion := evidence.Portion{Share: 1 - left}
	if len(before) < fewestWindows {
		return portion
	}
	residuals := floats.AddScaledTo(make([]float64, len(before)), after, -left, before)
	standardError := math.Sqrt(floats.Dot(residuals, residuals)*n/(n-1)) / total
	margin := distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(1-Alpha/2) * standardError
	portion.Low, portion.High = new(portion.Share-margin), new(min(1, portion.Share+margin))
	return portion
}
