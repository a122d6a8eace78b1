package stats

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat/distuv"

	"census/harness/evidence"
)

// Interval is an estimate with its 95% limits.
type Interval struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

// Holds reports whether x lies within the limits.
func (i Interval) Holds(x float64) bool { return i.Low <= x && x <= i.High }

// Intervals are by metric. One that could not be estimated is absent.
type Intervals map[evidence.Metric]Interval

// Alpha is the share of intervals that may miss, and the level of every test.
const Alpha = 0.05

// IntervalsAgainst gives a candidate's kl_mean and top1, and its ppl_ratio where the reference's positions are at hand.
// The error says that there is too little text.
func IntervalsAgainst(reference, candidate []evidence.Position) (Intervals, error) {
	cuts, err := blocksOf(candidate)
	if err != nil {
		return nil, err
	}
	intervals := Intervals{
		evidence.KLMean: cuts.kl(candidate),
		evidence.Top1:   cuts.mean(func(i int) float64 { return float64(candidate[i].Top1) }).share(len(candidate)),
	}
	if reference, shared := Pair(reference, candidate); len(shared) == len(candidate) {
		intervals[evidence.PPLRatio] = cuts.pplRatio(reference, candidate)
	}
	return intervals, nil
}

// IntervalsBetween compares two passes token by token, on the positions that both scored:
// ppl_ratio is b's perplexity over a's, and kl_mean and top1 are b's minus a's.
func IntervalsBetween(a, b []evidence.Position) (Intervals, error) {
	a, b = Pair(a, b)
	from, err := TotalsOf(a)
	if err != nil {
		return nil, err
	}
	intervals, _ := from.Between(from.cuts.totals(b))
	return intervals, nil
}

const (
	minBlocks = 5
	maxBlocks = 30
	// blockSize is what five default windows score. A topic lasts for several windows, and blocks that are
	// shorter than a topic agree with each other more than separate samples would.
	blockSize = 5 * 255
	// MinPositions is what 15 default windows score. It leaves three of them to each of the fewest blocks.
	MinPositions = 15 * 255
	// manySequences is the number from which sequences make enough blocks without any of them being split.
	manySequences = 15
)

// blocks are contiguous stretches of positions, given by the index at which each ends.
type blocks []int

// blocksOf cuts between sequences where it can. Loss falls along a sequence, so blocks that held
// different parts of one would differ for a reason that is not noise.
func blocksOf(positions []evidence.Position) (blocks, error) {
	if len(positions) < MinPositions {
		return nil, fmt.Errorf("%d positions are too few; score at least %d", len(positions), MinPositions)
	}
	count := min(max(len(positions)/blockSize, minBlocks), maxBlocks)
	if sequences := countSequences(positions); sequences >= manySequences {
		count = min(count, sequences)
	}
	cuts := make(blocks, count)
	for i := range count - 1 {
		cuts[i] = nearestStart(positions, (i+1)*len(positions)/count, (len(positions)/count-1)/2)
	}
	cuts[count-1] = len(positions)
	return cuts, nil
}

// nearestStart moves an index to the start of a sequence, if there is one within reach.
func nearestStart(positions []evidence.Position, index, reach int) int {
	for distance := range reach + 1 {
		for _, i := range [...]int{index - distance, index + distance} {
			if positions[i].Sequence != positions[i-1].Sequence {
				return i
			}
		}
	}
	return index
}

func countSequences(positions []evidence.Position) int {
	count := 0
	for i, p := range positions {
		if i == 0 || p.Sequence != positions[i-1].Sequence {
			count++
		}
	}
	return count
}

// estimate is a mean, its standard error, and the t quantile for its number of blocks.
type estimate struct{ mean, se, t float64 }

func (b blocks) sums(value func(index int) float64) []float64 {
	sums, start := make([]float64, len(b)), 0
	for block, end := range b {
		for ; start < end; start++ {
			sums[block] += value(start)
		}
	}
	return sums
}

func (b blocks) mean(value func(index int) float64) estimate { return b.meanOfSums(b.sums(value)) }

// meanOfSums has the cluster-robust error of Miller, "Adding Error Bars to Evals", with the usual B/(B-1) correction.
// A topic may run on into the next block, so the covariance of neighbouring blocks is added where it is positive.
// It overwrites the sums.
func (b blocks) meanOfSums(sums []float64) estimate {
	n, count := float64(b[len(b)-1]), float64(len(b))
	mean, start := floats.Sum(sums)/n, 0
	for block, end := range b {
		sums[block], start = sums[block]-float64(end-start)*mean, end
	}
	squares := floats.Dot(sums, sums) + 2*max(0, floats.Dot(sums[1:], sums[:len(sums)-1]))
	// Each block is multiplied by itself and by both neighbours, so it takes three to give one degree of freedom.
	t := distuv.StudentsT{Sigma: 1, Nu: count / 3}.Quantile(1 - Alpha/2)
	return estimate{mean, math.Sqrt(squares*count/(count-1)) / n, t}
}

func (b blocks) kl(positions []evidence.Position) Interval {
	return b.mean(func(i int) float64 { return float64(positions[i].KL) }).skewed()
}

func (b blocks) pplRatio(from, to []evidence.Position) Interval {
	return b.mean(func(i int) float64 { return float64(to[i].NLL) - float64(from[i].NLL) }).ratio()
}

func (e estimate) symmetric() Interval {
	return Interval{e.mean, e.mean - e.t*e.se, e.mean + e.t*e.se}
}

// ratio turns a difference of mean log-likelihoods into a ratio of perplexities.
func (e estimate) ratio() Interval {
	logs := e.symmetric()
	return Interval{math.Exp(logs.Value), math.Exp(logs.Low), min(math.Exp(logs.High), math.MaxFloat64)}
}

// skewed takes the interval on the log scale: a few tokens carry much of a mean KL, so a sample
// that lacks them is both too low and too sure. A mean within noise of zero has no such scale.
func (e estimate) skewed() Interval {
	if e.mean <= e.t*e.se {
		return e.symmetric()
	}
	factor := math.Exp(e.t * e.se / e.mean)
	return Interval{e.mean, e.mean / factor, e.mean * factor}
}

// share is Wilson's interval for as many independent tokens as would give the same error.
// It stays within 0 and 1, and keeps a width where every token agrees.
func (e estimate) share(positions int) Interval {
	effective := float64(positions)
	if e.se > 0 {
		effective = e.mean * (1 - e.mean) / (e.se * e.se)
	}
	return wilson(e.mean, effective, e.t)
}

func wilson(share, n, quantile float64) Interval {
	k := quantile * quantile / n
	centre, half := (share+k/2)/(1+k), math.Sqrt(k*share*(1-share)+k*k/4)/(1+k)
	// Rounding must not push a share of 0 or 1 outside its own interval.
	return Interval{share, max(0, min(share, centre-half)), min(1, max(share, centre+half))}
}
