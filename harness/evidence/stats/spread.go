package stats

import (
	"math"
	"slices"

	"census/harness/evidence"
)

// Spread gives the intervals of a candidate's KL percentiles and of dp_rms.
// It leaves out a percentile that is not steady, and gives nothing where there is too little text.
func Spread(positions []evidence.Position) Intervals {
	cuts, err := blocksOf(positions)
	if err != nil {
		return nil
	}
	squares := cuts.mean(func(i int) float64 { return float64(positions[i].DP) * float64(positions[i].DP) }).skewed()
	intervals := Intervals{
		evidence.DPRMS: {math.Sqrt(squares.Value), math.Sqrt(max(0, squares.Low)), math.Sqrt(squares.High)},
	}
	sorted := column(positions, klOf)
	slices.Sort(sorted)
	for metric, share := range percentiles {
		if !Steady(metric, float64(len(positions))) {
			continue
		}
		// Woodruff's method takes the interval of the share of positions at or below the percentile,
		// and reads the percentiles at its two ends.
		value := percentile(sorted, share)
		below := cuts.mean(func(i int) float64 {
			if float64(positions[i].KL) <= value {
				return 1
			}
			return 0
		})
		below.mean = share // Tied values would move it.
		ends := below.share(len(positions))
		intervals[metric] = Interval{value, percentile(sorted, ends.Low), percentile(sorted, ends.High)}
	}
	return intervals
}
