package stats

import (
	"gonum.org/v1/gonum/floats"

	"census/harness/evidence"
)

// Totals are a pass's sums over each block. They are all that a comparison with another pass over the same tokens
// needs, so many passes can be compared with each other without holding their records.
type Totals struct {
	cuts          blocks
	nll, kl, top1 []float64
	// tokens is a hash of which positions were scored.
	tokens uint64
}

// TotalsOf sums a pass. The error says that there is too little text.
func TotalsOf(positions []evidence.Position) (*Totals, error) {
	cuts, err := blocksOf(positions)
	if err != nil {
		return nil, err
	}
	return cuts.totals(positions), nil
}

func (b blocks) totals(positions []evidence.Position) *Totals {
	const fnvPrime = 1099511628211
	t := &Totals{
		cuts: b,
		nll:  b.sums(func(i int) float64 { return float64(positions[i].NLL) }),
		kl:   b.sums(func(i int) float64 { return float64(positions[i].KL) }),
		top1: b.sums(func(i int) float64 { return float64(positions[i].Top1) }),
	}
	for i := range positions {
		t.tokens = (t.tokens ^ uint64(positions[i].Sequence)) * fnvPrime
		t.tokens = (t.tokens ^ uint64(positions[i].Offset)) * fnvPrime
	}
	return t
}

// Between is IntervalsBetween from this pass to another. It is false unless both scored the same tokens.
func (t *Totals) Between(to *Totals) (Intervals, bool) {
	if t == nil || to == nil || t.tokens != to.tokens || len(t.cuts) != len(to.cuts) {
		return nil, false
	}
	change := func(from, to []float64) estimate {
		return t.cuts.meanOfSums(floats.SubTo(make([]float64, len(from)), to, from))
	}
	return Intervals{
		evidence.PPLRatio: change(t.nll, to.nll).ratio(),
		evidence.KLMean:   change(t.kl, to.kl).symmetric(),
		evidence.Top1:     change(t.top1, to.top1).symmetric(),
	}, true
}
