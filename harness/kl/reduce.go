package kl

import (
	"math"
	"math/rand/v2"
	"slices"

	"census/harness/kl/dump"
	"census/harness/kl/kernel"
)

// choices is how many of each model's likeliest tokens a passage shows.
const choices = 3

// Impossible is the logit of a token that cannot come.
var Impossible = float32(math.Inf(-1))

// Row is a model's prediction at one position. Reducing it spoils its logits.
type Row struct {
	// Position counts scored positions from the start of the dump.
	Position int
	Logits   []float32
	// Floor is Impossible, unless the logits are log-probabilities and those at or below it were lost.
	// They then stand as Impossible.
	Floor float32
}

func (r Row) nll(logit float32, total float64) float32 {
	if r.Floor > Impossible {
		return -max(logit, r.Floor)
	}
	return float32(total - float64(logit))
}

// reducer is one goroutine's working memory.
type reducer struct {
	record    dump.Record
	top, head []kernel.Entry
	sums      []float32
	buffer    []float32
}

// summarise fills in r.record from a reference's row. A row that is not finite leaves an NLL that is not.
func (r *reducer) summarise(row Row, target int32) {
	logit := row.Logits[target]
	r.top = kernel.Top(r.top, row.Logits, dump.HeadSize+1)
	head := r.top[:min(len(r.top), dump.HeadSize)]
	for _, entry := range head {
		row.Logits[entry.Token] = Impossible
	}
	shift, mass := r.sumTail(row.Logits, r.top[len(head):])
	r.record = dump.Record{Head: head, Tail: float64(shift) + math.Log(mass), Samples: r.record.Samples[:0]}
	total := logSumExp(head, r.record.Tail)
	r.record.NLL = row.nll(logit, total)
	if mass > 0 {
		r.sampleTail(row, shift, mass)
	}
}

// sumTail sums a row whose head is blanked out, relative to the largest logit left. Taking the
// head from the whole instead would lose a tail of a millionth to rounding.
func (r *reducer) sumTail(logits []float32, largest []kernel.Entry) (shift float32, mass float64) {
	if len(largest) > 0 {
		shift = largest[0].Logit
	}
	r.sums = kernel.ExpSums(r.sums, logits, shift)
	for _, sum := range r.sums {
		mass += float64(sum)
	}
	return shift, mass
}

// sampleTail draws one token from each equal slice of the tail's mass, seeded by the position.
func (r *reducer) sampleTail(row Row, shift float32, mass float64) {
	random := rand.New(rand.NewPCG(uint64(row.Position), 0x7a11))
	block, before := 0, 0.0
	for slice := range dump.SampleSize {
		point := min((float64(slice)+random.Float64())/dump.SampleSize*mass, math.Nextafter(mass, 0))
		for ; before+float64(r.sums[block]) <= point; block++ {
			before += float64(r.sums[block])
		}
		var drawn kernel.Entry
		left := point - before
		for token := block * kernel.Block; left >= 0 && token < min(len(row.Logits), (block+1)*kernel.Block); token++ {
			if logit := row.Logits[token]; logit > Impossible {
				drawn = kernel.Entry{Token: int32(token), Logit: logit}
				left -= math.Exp(float64(logit - shift))
			}
		}
		r.record.Samples = append(r.record.Samples, drawn)
	}
}

// NLL is that of one token in a row of logits, which it spoils.
func NLL(logits []float32, target int32) float32 {
	var r reducer
	r.summarise(Row{Logits: logits, Floor: Impossible}, target)
	return r.record.NLL
}

func logSumExp(entries []kernel.Entry, rest float64) float64 {
	shift := rest
	for _, entry := range entries {
		shift = max(shift, float64(entry.Logit))
	}
	sum := math.Exp(rest - shift)
	for _, entry := range entries {
		sum += math.Exp(float64(entry.Logit) - shift)
	}
	return shift + math.Log(sum)
}

// comparison is a candidate against the reference at one position.
type comparison struct {
	// quiet and direct are two unbiased estimates of KL, and variance is that of the second. See estimate.
	quiet, direct, variance float32
	nll, referenceNLL       float32
	sameTop                 bool
	// clipped counts the reference's kept tokens that were read at the row's floor.
	clipped int32
	// top is the candidate's likeliest tokens, with their log-probabilities.
	top [choices]kernel.Entry
}

// compare holds a candidate's row against r.record.
func (r *reducer) compare(row Row, target int32) comparison {
	reference, logit := &r.record, row.Logits[target]
	r.head = r.head[:0]
	for _, entry := range reference.Head {
		r.head = append(r.head, kernel.Entry{Token: entry.Token, Logit: row.Logits[entry.Token]})
		row.Logits[entry.Token] = Impossible
	}
	r.top = kernel.Top(r.top, row.Logits, choices)
	shift, mass := r.sumTail(row.Logits, r.top)
	tail := float64(shift) + math.Log(mass)
	referenceTotal, total := logSumExp(reference.Head, reference.Tail), logSumExp(r.head, tail)

	c := comparison{nll: row.nll(logit, total), referenceNLL: reference.NLL}
	var exact float64
	for i, entry := range reference.Head {
		logP := float64(entry.Logit) - referenceTotal
		exact += math.Exp(logP) * (logP - (c.read(r.head[i].Logit, row.Floor) - total))
	}
	var quiet, direct, variance float64
	if len(reference.Samples) > 0 {
		tail, quiet, direct, variance = c.withinTail(reference, row, tail)
		logP := reference.Tail - referenceTotal
		p := math.Exp(logP)
		exact += p * (logP - (tail - total))
		quiet, direct, variance = p*quiet, p*direct, p*p*variance
	}
	c.quiet, c.direct, c.variance = float32(exact+quiet), float32(exact+direct), float32(variance)

	r.top = append(r.top, r.head...)
	for place := range min(choices, len(r.top)) {
		best := likeliest(r.top)
		c.top[place] = kernel.Entry{Token: r.top[best].Token, Logit: r.top[best].Logit - float32(total)}
		r.top = slices.Delete(r.top, best, best+1)
	}
	c.sameTop = c.top[0].Token == reference.Head[0].Token
	return c
}

// withinTail estimates the KL between the two tails, each normalised, from r = candidate/reference
// at the reference's samples. It returns the candidate's tail with any lost tokens at the floor.
func (c *comparison) withinTail(
	reference *dump.Record, row Row, tail float64,
) (fullTail, quiet, direct, variance float64) {
	const n = dump.SampleSize
	var logRatios [n]float64
	for i, sample := range reference.Samples {
		logit := row.Logits[sample.Token]
		logRatios[i] = c.read(logit, row.Floor) - (float64(sample.Logit) - reference.Tail)
		if logit < row.Floor {
			// A sample stands for 1/n of the reference's tail, and so for this much of the candidate's.
			tail = logSumExp([]kernel.Entry{{Logit: float32(logRatios[i] - math.Log(n))}}, tail)
		}
	}
	for i, sample := range reference.Samples {
		logR := (float64(max(row.Logits[sample.Token], row.Floor)) - tail) - (float64(sample.Logit) - reference.Tail)
		quiet += (math.Expm1(logR) - logR) / n
		direct -= logR / n
		if i%2 == 1 { // with one draw a slice, neighbours give the variance
			step := (logRatios[i] - logRatios[i-1]) / n
			variance += step * step
		}
	}
	return tail, quiet, direct, variance
}

func (c *comparison) read(logit, floor float32) float64 {
	if logit < floor {
		c.clipped++
	}
	return float64(max(logit, floor))
}

// likeliest breaks a tie as kernel.Top does.
func likeliest(entries []kernel.Entry) (best int) {
	for i, entry := range entries {
		if entry.Logit > entries[best].Logit ||
			entry.Logit == entries[best].Logit && entry.Token < entries[best].Token {
			best = i
		}
	}
	return best
}

// estimate picks one form of KL for a whole run. The mean of r - 1 - ln r is quiet, but blind to
// mass that moved onto tokens which the reference never draws. The mean of -ln r sees that, but is noisy.
type estimate struct{ gap, variance float64 }

func (e *estimate) add(c *comparison) {
	e.gap += float64(c.direct) - float64(c.quiet)
	e.variance += float64(c.variance)
}

func (e estimate) needsDirect() bool {
	const standardErrors = 4
	return math.Abs(e.gap) > standardErrors*math.Sqrt(e.variance)
}

func (e estimate) kl(c *comparison) float32 {
	if e.needsDirect() {
		return c.direct
	}
	return c.quiet
}
