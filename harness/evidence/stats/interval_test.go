package stats

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
)

// windows scores offsets from to to in each sequence.
func windows(sequences int, from, to uint32, kl func(sequence, offset uint32) float32) []evidence.Position {
	var positions []evidence.Position
	for sequence := range uint32(sequences) {
		for offset := from; offset <= to; offset++ {
			positions = append(positions,
				evidence.Position{Sequence: sequence, Offset: offset, KL: kl(sequence, offset), Top1: 1})
		}
	}
	return positions
}

func zero(_, _ uint32) float32 { return 0 }

func TestIntervalOfKnownBlocks(t *testing.T) {
	halfWidth := func(blockMean func(block uint32) uint32) float64 {
		kl := func(block, _ uint32) float32 { return float32(blockMean(block)) }
		between, err := IntervalsBetween(windows(30, 1, blockSize, zero), windows(30, 1, blockSize, kl))
		require.NoError(t, err)
		return between[evidence.KLMean].High - between[evidence.KLMean].Value
	}
	// With means of 0 and 2 the error is 1/√29, and t is 2.2281 with 10 degrees of freedom.
	const textbook = 0.41376
	assert.InDelta(t, textbook, halfWidth(func(block uint32) uint32 { return block % 2 * 2 }), 1e-5)
	// Sorted, 28 neighbours agree and one pair does not, which adds 2 × 27 to 30 squares.
	assert.InDelta(t, textbook*math.Sqrt(84.0/30), halfWidth(func(block uint32) uint32 { return block / 15 * 2 }), 1e-5)
}

func TestTooLittleTextGivesNoInterval(t *testing.T) {
	_, err := IntervalsAgainst(nil, windows(14, 257, 511, zero))
	require.ErrorContains(t, err, "3570 positions are too few; score at least 3825")
	_, err = IntervalsBetween(windows(30, 257, 511, zero), windows(14, 257, 511, zero))
	require.Error(t, err, "only shared positions count")

	intervals, err := IntervalsAgainst(nil, windows(15, 257, 511, zero))
	require.NoError(t, err)
	assert.NotContains(t, intervals, evidence.PPLRatio, "there is no reference to pair with")
	assert.Equal(t, Interval{}, intervals[evidence.KLMean])
	assert.Less(t, intervals[evidence.Top1].Low, 1.0, "agreeing so far is no proof of always agreeing")
}

func TestBlocksCoverEverythingOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var positions []evidence.Position
		longest := 1 << (2 + random.IntN(12))
		for sequence, want := uint32(0), 3825+random.IntN(40_000); len(positions) < want; sequence++ {
			for offset := range uint32(1 + random.IntN(longest)) {
				positions = append(positions, evidence.Position{Sequence: sequence, Offset: offset})
			}
		}
		cuts, err := blocksOf(positions)
		require.NoError(t, err)
		require.IsIncreasing(t, append([]int{0}, cuts...))
		require.Equal(t, len(positions), cuts[len(cuts)-1])
		require.True(t, len(cuts) >= minBlocks && len(cuts) <= maxBlocks)
	}
}

func TestBlocksHoldWholeWindows(t *testing.T) {
	for _, sequences := range []int{15, 19, 31, 45, 580} {
		cuts, err := blocksOf(windows(sequences, 257, 511, zero))
		require.NoError(t, err)
		for _, end := range cuts {
			assert.Zero(t, end%255, sequences)
		}
	}
}

func TestKLByPositionShowsAFaultAtDepth(t *testing.T) {
	for _, c := range []struct {
		sequences       int
		from, to, fault uint32
	}{{8, 257, 511, 448}, {7, 1, 511, 128}, {2, 1, 262_143, 512}} {
		profile := KLByPosition(windows(c.sequences, c.from, c.to, func(_, offset uint32) float32 {
			return float32(one(offset >= c.fault))
		}))
		assert.Equal(t, c.sequences < 8, profile.Confounded)
		assert.InDelta(t, 12, len(profile.Bands), 4)
		next := c.from
		for _, band := range profile.Bands {
			assert.Equal(t, next, band.From)
			assert.InDelta(t, one(band.From >= c.fault), band.KL, 0, band)
			next = band.To + 1
		}
		assert.Equal(t, c.to+1, next)
	}
}

// casesOf asks the same number of cases of each haystack, and hits the first of them.
func casesOf(each int, hits ...int) []evidence.Case {
	var cases []evidence.Case
	for haystack, found := range hits {
		for i := range each {
			c := evidence.Case{
				Name: fmt.Sprint(haystack, "/", i), Haystack: fmt.Sprint(haystack), Outcome: evidence.Miss,
			}
			if i < found {
				c.Outcome = evidence.Hit
			}
			cases = append(cases, c)
		}
	}
	return cases
}

func TestHitRateCountsHaystacks(t *testing.T) {
	six := HitRate(casesOf(1, 1, 1, 1, 1, 1, 1))
	assert.InDelta(t, 0.6097, six.Low, 1e-4)
	assert.Equal(t, six, HitRate(casesOf(3, 3, 3, 3, 3, 3, 3)))
}

func TestCompareRetrieval(t *testing.T) {
	// McNemar's exact test: 8 lost and 1 gained give 2 × (1 + 9) / 2^9.
	assert.Equal(t, RetrievalTest{Gained: 1, Lost: 8, Haystacks: 9, P: 20.0 / 512, CouldTell: true},
		CompareRetrieval(casesOf(1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1), casesOf(1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1)))
	// Nine losses in three haystacks are three coin tosses.
	assert.Equal(t, RetrievalTest{Lost: 9, Haystacks: 3, P: 0.25},
		CompareRetrieval(casesOf(3, 3, 3, 3), casesOf(3, 0, 0, 0)))
	// It takes six haystacks with a hit in them before any loss could count.
	assert.False(t, CompareRetrieval(casesOf(3, 3, 3, 3, 3, 3, 0), casesOf(3, 3, 3, 3, 3, 2, 0)).CouldTell)
	assert.True(t, CompareRetrieval(casesOf(3, 3, 3, 3, 3, 3, 1), casesOf(3, 3, 3, 3, 3, 2, 1)).CouldTell)
	// Of the eight sums of ±3 ±2 ±1, four are 4 or more from zero.
	assert.Equal(t, RetrievalTest{Gained: 1, Lost: 5, Haystacks: 3, P: 0.5},
		CompareRetrieval(casesOf(3, 3, 3, 0), casesOf(3, 0, 1, 1)))
	assert.Equal(t, RetrievalTest{P: 1}, CompareRetrieval(casesOf(3, 2), casesOf(3, 2, 3)))
}
