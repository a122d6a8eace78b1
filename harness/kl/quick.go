package kl

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"census/harness/config"
	"census/harness/evidence"
)

const (
	firstLook = 32
	// errorRate is the nominal chance of any wrong verdict, shared equally among looks and gates.
	errorRate = 0.002
	// Rare disasters hide in a small sample. So a pass needs one window in passShare, and must
	// hold even if the unseen windows are further from the reference by headroom.
	passShare = 12
	headroom  = 0.8
)

// quickMetrics are the means that a sample of windows can settle.
var quickMetrics = []evidence.Metric{evidence.KLMean, evidence.Top1, evidence.PPLRatio}

// tally is one window's sums, in the order of quickMetrics, with the perplexity ratio as its logarithm.
type tally struct {
	positions float64
	sums      [3]float64
}

// untilDecided scores every sequence, or with StopOn as few as give a verdict. It returns them in ascending order.
func (p *Pass) untilDecided(score func(sequences []int) error) (scored []int, decided []evidence.Metric, err error) {
	total := len(p.dump.Sequences)
	order, done := Spread(total, 0), 0
	rule := stoppingRule{total, p.request.StopOn}
	if looks := rule.looks(); len(looks) > 0 {
		// Every candidate gets the same order, so that their partial results can be paired.
		order = stratified(order, rand.New(rand.NewPCG(uint64(total), 0x57a7)))
		for _, look := range looks {
			if err := score(order[done:look]); err != nil {
				return nil, nil, err
			}
			decided, done = rule.decide(p.tallies(order[:look])), look
			if decided != nil {
				return slices.Sorted(slices.Values(order[:look])), decided, nil
			}
		}
	}
	return Spread(total, 0), nil, score(order[done:])
}

func (p *Pass) tallies(sequences []int) []tally {
	form, tallies := p.estimate(sequences), make([]tally, len(sequences))
	for i, sequence := range sequences {
		for n := p.first[sequence]; n < p.first[sequence+1]; n++ {
			c := &p.comparisons[n]
			tallies[i].positions++
			for m, value := range [...]float32{form.kl(c), p.positions[n].Top1, c.nll - c.referenceNLL} {
				tallies[i].sums[m] += float64(value)
			}
		}
	}
	return tallies
}

// stratified shuffles so that any first 2^k items hold one from each 2^k-th of the whole.
func stratified(items []int, random *rand.Rand) []int {
	if len(items) < 2 {
		return items
	}
	middle := (len(items) + random.IntN(2)) / 2
	a, b := stratified(items[:middle], random), stratified(items[middle:], random)
	if random.IntN(2) == 0 {
		a, b = b, a
	}
	order := make([]int, 0, len(items))
	for i := range max(len(a), len(b)) {
		order = append(order, a[min(i, len(a)):min(i+1, len(a))]...)
		order = append(order, b[min(i, len(b)):min(i+1, len(b))]...)
	}
	return order
}

// stoppingRule judges gates on a full pass of so many windows from a sample of them.
type stoppingRule struct {
	windows int
	gates   map[evidence.Metric]config.Gate
}

func (r stoppingRule) metrics() []evidence.Metric {
	return slices.DeleteFunc(slices.Clone(quickMetrics), func(m evidence.Metric) bool {
		_, gated := r.gates[m]
		return !gated
	})
}

func (r stoppingRule) looks() (looks []int) {
	for look := firstLook; look < r.windows && len(r.metrics()) > 0; look *= 2 {
		looks = append(looks, look)
	}
	return looks
}

// decide lists the gates that are settled, once one has failed or all have passed. Until then it is nil.
func (r stoppingRule) decide(seen []tally) (decided []evidence.Metric) {
	metrics, failed := r.metrics(), false
	for _, metric := range metrics {
		gate := r.gates[metric]
		low, high := r.interval(seen, metric)
		switch {
		case gate.Max != nil && low > *gate.Max, gate.Min != nil && high < *gate.Min:
			decided, failed = append(decided, metric), true
		case (gate.Max == nil || high <= *gate.Max) && (gate.Min == nil || low >= *gate.Min) &&
			len(seen)*passShare >= r.windows:
			decided = append(decided, metric)
		}
	}
	if !failed && len(decided) < len(metrics) {
		return nil
	}
	return decided
}

// interval is where the full pass should land.
func (r stoppingRule) interval(seen []tally, metric evidence.Metric) (low, high float64) {
	m, n := slices.Index(quickMetrics, metric), float64(len(seen))
	var sum, positions, squares, above, below float64
	for _, window := range seen {
		sum, positions = sum+window.sums[m], positions+window.positions
	}
	mean := sum / positions
	for _, window := range seen {
		residual := window.sums[m] - mean*window.positions
		squares, above, below = squares+residual*residual, max(above, residual), min(below, residual)
	}
	unseen := 1 - n/float64(r.windows)
	t := distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(1 - errorRate/float64(2*len(r.looks())*len(r.metrics())))
	margin := t * math.Sqrt(unseen*squares*n/(n-1))
	// Windows are skewed, which the t distribution is not. Allow for one more like the most extreme on each side.
	low, high = mean+(unseen*below-margin)/positions, mean+(unseen*above+margin)/positions
	if metric == evidence.Top1 {
		return min(low, mean-unseen*headroom*(1-mean)), high
	}
	high = max(high, mean+unseen*headroom*mean)
	if metric == evidence.PPLRatio {
		return math.Exp(low), math.Exp(high)
	}
	return low, high
}
