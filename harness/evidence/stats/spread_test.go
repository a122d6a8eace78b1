package stats

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
)

func TestCoverageOfTheSpread(t *testing.T) {
	testhost.Slow(t)
	all := realPasses(t)
	for i, p := range all.a {
		all.a[i].DP = float32(math.Sqrt(float64(p.KL))) // The file has no Δp, and this has as heavy a tail.
	}
	want, err := Against(all.reference, all.a)
	require.NoError(t, err)
	got, draw := trials{}, sample{windows: 48, run: 4}.drawer(all, rand.New(rand.NewPCG(1, 2)))
	for range 500 {
		for metric, interval := range Spread(draw().a) {
			got.add(string(metric), interval, want[metric])
		}
	}
	require.Len(t, got, 4, "the 99.9th percentile has too few positions beyond it")
	for name, outcomes := range got {
		t.Logf("%-10s covers %.1f%% at %.1f times the ideal width", name, outcomes.coverage(), outcomes.width())
		assert.GreaterOrEqual(t, outcomes.coverage(), float64(leastCoverage), name)
		assert.Less(t, outcomes.width(), 2.5, name)
	}
}

func TestTotalsPairOnlyTheSameTokens(t *testing.T) {
	all := realPasses(t)
	totals := func(positions []evidence.Position) *Totals {
		sums, err := TotalsOf(positions)
		require.NoError(t, err)
		return sums
	}
	_, same := totals(all.a).Between(totals(all.b))
	assert.True(t, same)
	_, same = totals(all.a[realWindow:]).Between(totals(all.b[:len(all.b)-realWindow]))
	assert.False(t, same)
}
