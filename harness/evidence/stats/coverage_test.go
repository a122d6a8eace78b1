package stats

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"census/harness/dev/testhost"
	"census/harness/evidence"
)

// passes are a reference and two candidates on one text.
type passes struct{ reference, a, b []evidence.Position }

// truth is what each interval should hold: of a against the reference, and of b against a.
type truth struct{ against, between evidence.Metrics }

// leastCoverage is how many of a hundred 95% intervals must hold the truth, on every kind of text.
const leastCoverage = 92

// outcomes are what one kind of interval gave in all the trials.
type outcomes struct{ held, values, widths []float64 }

// trials are outcomes by the name of the interval.
type trials map[string]outcomes

const trialCount = 2000

func (all trials) add(name string, interval Interval, want float64) {
	o := all[name]
	o.held = append(o.held, one(interval.Holds(want)))
	o.values = append(o.values, interval.Value)
	o.widths = append(o.widths, interval.High-interval.Low)
	all[name] = o
}

// coverage is the percentage of intervals that held the truth.
func (o outcomes) coverage() float64 { return 100 * stat.Mean(o.held, nil) }

// width is the mean width, as a multiple of what would do if the estimate's true deviation were known.
func (o outcomes) width() float64 {
	return stat.Mean(o.widths, nil) / (2 * 1.96 * stat.StdDev(o.values, nil))
}

// assertCoverage draws many texts and counts how often each interval holds the truth.
// An interval that is wide enough always does, so its width is limited too.
func assertCoverage(t *testing.T, widest float64, want truth, draw func() passes) {
	t.Helper()
	const naive = "tokens as independent"
	all := trials{}
	for range trialCount {
		p := draw()
		against, err := IntervalsAgainst(p.reference, p.a)
		require.NoError(t, err)
		between, err := IntervalsBetween(p.a, p.b)
		require.NoError(t, err)
		for metric, interval := range against {
			all.add("against "+string(metric), interval, want.against[metric])
			all.add("between "+string(metric), between[metric], want.between[metric])
		}
		kl, deviation := stat.MeanStdDev(column(p.a, klOf), nil)
		byToken := estimate{mean: kl, se: deviation / math.Sqrt(float64(len(p.a))), t: 1.96}
		all.add(naive, byToken.symmetric(), want.against[evidence.KLMean])
	}
	require.Len(t, all, 7)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		coverage, width := all[name].coverage(), all[name].width()
		t.Logf("%-22s covers %.1f%% at %.1f times the ideal width", name, coverage, width)
		if name == naive {
			assert.Less(t, coverage, 90.0, "the data is not correlated enough to test anything")
			continue
		}
		assert.GreaterOrEqual(t, coverage, float64(leastCoverage), name)
		assert.Less(t, width, widest, name)
	}
}

func one(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// text is a simulated corpus. Its difficulty is a standard normal, part of which drifts slowly from token to token.
type text struct {
	sequences, length int
	// memory is the number of tokens over which the drift forgets itself.
	memory float64
	// spread sequences lie far apart in the corpus, so that each starts afresh.
	spread bool
}

// A candidate's KL is log-normal with this deviation, and its top-1 misses where difficulty passes a threshold.
const klDeviation, klA, klB, top1A, top1B = 1.2, 0.03, 0.033, 0.91, 0.90

var simulatedTruth = truth{
	against: evidence.Metrics{evidence.KLMean: klA, evidence.PPLRatio: math.Exp(klA), evidence.Top1: top1A},
	between: evidence.Metrics{
		evidence.KLMean: klB - klA, evidence.PPLRatio: math.Exp(klB - klA), evidence.Top1: top1B - top1A,
	},
}

func (x text) drawer(random *rand.Rand) func() passes {
	n, keep := x.sequences*x.length, math.Exp(-1/x.memory)
	p := passes{make([]evidence.Position, n), make([]evidence.Position, n), make([]evidence.Position, n)}
	missA, missB := distuv.UnitNormal.Quantile(top1A), distuv.UnitNormal.Quantile(top1B)
	return func() passes {
		var drift [3]float64 // the text's, and each candidate's own
		for i := range n {
			for d := range drift {
				if i == 0 || x.spread && i%x.length == 0 {
					drift[d] = random.NormFloat64()
				}
				drift[d] = keep*drift[d] + math.Sqrt(1-keep*keep)*random.NormFloat64()
			}
			token := random.NormFloat64()
			at := evidence.Position{
				Sequence: uint32(i / x.length), Offset: uint32(i % x.length), NLL: float32(3 + drift[0] + token),
			}
			candidate := func(own, mean, miss float64) evidence.Position {
				// The squares of these weights add up to 1.
				difficulty := 0.3*drift[0] + 0.1*own + 0.9*token + 0.3*random.NormFloat64()
				kl := mean * math.Exp(klDeviation*difficulty-klDeviation*klDeviation/2)
				c := at
				c.KL = float32(kl)
				c.Top1 = float32(one(difficulty < miss))
				c.NLL = at.NLL + float32(kl+math.Sqrt(2*kl)*random.NormFloat64())
				return c
			}
			p.reference[i], p.a[i], p.b[i] = at, candidate(drift[1], klA, missA), candidate(drift[2], klB, missB)
		}
		return p
	}
}

func TestCoverageOnCorrelatedText(t *testing.T) {
	testhost.Slow(t)
	for name, x := range map[string]text{
		"15 spread windows":    {15, 255, 100, true},
		"45 adjoining windows": {45, 255, 30, false},
		"2 long sequences":     {2, 6000, 30, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assertCoverage(t, 3, simulatedTruth, x.drawer(rand.New(rand.NewPCG(1, 2))))
		})
	}
}

// TestHitRateCoverage takes the worst case, in which a haystack's needles are all found or all missed.
// A count's coverage jumps about with the true rate, so it is averaged over rates.
func TestHitRateCoverage(t *testing.T) {
	testhost.Slow(t)
	const trials = 10_000
	random := rand.New(rand.NewPCG(1, 2))
	for _, haystacks := range []int{3, 6, 30} {
		held := 0.0
		for range trials {
			rate, hits := random.Float64(), make([]int, haystacks)
			for i := range hits {
				hits[i] = 3 * int(one(random.Float64() < rate))
			}
			held += one(HitRate(casesOf(3, hits...)).Holds(rate))
		}
		t.Logf("%d haystacks: %.1f%%", haystacks, 100*held/trials)
		assert.InDelta(t, 95, 100*held/trials, 2, haystacks)
	}
}
