package stats

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"census/harness/evidence"
)

// Summarise gives the metrics that need no reference. Without positions it gives none.
func Summarise(positions []evidence.Position) evidence.Metrics {
	if len(positions) == 0 {
		return evidence.Metrics{}
	}
	nll := stat.Mean(column(positions, nllOf), nil)
	return evidence.Metrics{evidence.PPL: math.Exp(nll), evidence.NLL: nll, evidence.Positions: float64(len(positions))}
}

// Against gives every metric of a candidate. Its positions may be a subset of
// the reference's; the perplexity ratio is taken over those alone.
func Against(reference, candidate []evidence.Position) (evidence.Metrics, error) {
	if len(candidate) == 0 {
		return nil, errors.New("the candidate has no scored positions")
	}
	reference, shared := Pair(reference, candidate)
	if missing := len(candidate) - len(shared); missing > 0 {
		return nil, fmt.Errorf("%d of the candidate's %d positions are out of order or not among the reference's",
			missing, len(candidate))
	}
	kl, dp := column(candidate, klOf), column(candidate, dpOf)
	metrics := Summarise(candidate)
	metrics[evidence.PPLRatio] = math.Exp(metrics[evidence.NLL] - stat.Mean(column(reference, nllOf), nil))
	metrics[evidence.KLMean] = stat.Mean(kl, nil)
	metrics[evidence.Top1] = stat.Mean(column(candidate, top1Of), nil)
	metrics[evidence.DPMean] = stat.Mean(dp, nil)
	metrics[evidence.DPRMS] = math.Sqrt(stat.MomentAbout(2, dp, 0, nil))
	slices.Sort(kl)
	for metric, share := range percentiles {
		metrics[metric] = percentile(kl, share)
	}
	metrics[evidence.KLMax] = kl[len(kl)-1]
	for _, descriptor := range evidence.Common {
		metric := descriptor.Metric
		if value := metrics[metric]; math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, evidence.Problemf(evidence.CauseNotFinite, "%s is %v", metric, value).
				Then("the checkpoint or the back end is broken; run `census run verify`")
		}
	}
	return metrics, nil
}

var percentiles = map[evidence.Metric]float64{
	evidence.KLMedian: 0.5, evidence.KLP90: 0.9, evidence.KLP99: 0.99, evidence.KLP999: 0.999,
}

// LeastBeyond is how many positions must lie beyond a percentile for it to be worth printing.
const LeastBeyond = 100

// Steady reports whether a metric is worth printing.
func Steady(metric evidence.Metric, positions float64) bool {
	share, isPercentile := percentiles[metric]
	return !isPercentile || math.Round((1-share)*positions) >= LeastBeyond
}

// percentile interpolates between order statistics as llama-perplexity and NumPy do.
// gonum's two rules differ from theirs.
func percentile(sorted []float64, share float64) float64 {
	whole, fraction := math.Modf(share * float64(len(sorted)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return below + fraction*(above-below)
}

// Pair keeps the positions that both passes scored, so that equal indices hold the same token.
func Pair(a, b []evidence.Position) (sharedA, sharedB []evidence.Position) {
	if slices.EqualFunc(a, b, func(p, q evidence.Position) bool {
		return p.Sequence == q.Sequence && p.Offset == q.Offset
	}) {
		return a, b
	}
	for len(a) > 0 && len(b) > 0 {
		switch order(a[0], b[0]) {
		case -1:
			a = a[1:]
		case 1:
			b = b[1:]
		default:
			sharedA, sharedB = append(sharedA, a[0]), append(sharedB, b[0])
			a, b = a[1:], b[1:]
		}
	}
	return sharedA, sharedB
}

func order(p, q evidence.Position) int {
	return cmp.Or(cmp.Compare(p.Sequence, q.Sequence), cmp.Compare(p.Offset, q.Offset))
}

func nllOf(p evidence.Position) float32  { return p.NLL }
func klOf(p evidence.Position) float32   { return p.KL }
func dpOf(p evidence.Position) float32   { return p.DP }
func top1Of(p evidence.Position) float32 { return p.Top1 }

func column(positions []evidence.Position, field func(evidence.Position) float32) []float64 {
	values := make([]float64, len(positions))
	for i, p := range positions {
		values[i] = float64(field(p))
	}
	return values
}
