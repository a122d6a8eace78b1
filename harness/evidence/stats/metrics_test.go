package stats

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
)

func TestSummarise(t *testing.T) {
	metrics := Summarise([]evidence.Position{{NLL: 1}, {Offset: 1, NLL: 3}})
	assert.Equal(t, evidence.Metrics{evidence.PPL: math.Exp(2), evidence.NLL: 2, evidence.Positions: 2}, metrics)
	assert.Empty(t, Summarise(nil))
}

func TestAgainstPairsASubset(t *testing.T) {
	reference := []evidence.Position{
		{Offset: 1, NLL: 9}, {Sequence: 1, Offset: 1, NLL: 1}, {Sequence: 1, Offset: 2, NLL: 2},
	}
	candidate := []evidence.Position{
		{Sequence: 1, Offset: 1, NLL: 1.5, KL: 1, DP: 0.75, Top1: 1},
		{Sequence: 1, Offset: 2, NLL: 2.5, KL: 3, DP: -0.25},
	}
	metrics, err := Against(reference, candidate)
	require.NoError(t, err)
	assert.InDeltaMapValues(t, evidence.Metrics{
		evidence.PPL: math.Exp(2), evidence.NLL: 2, evidence.Positions: 2, evidence.PPLRatio: math.Exp(0.5),
		evidence.KLMean: 2, evidence.KLMedian: 2, evidence.KLP90: 2.8, evidence.KLP99: 2.98,
		evidence.KLP999: 2.998, evidence.KLMax: 3,
		evidence.Top1: 0.5, evidence.DPMean: 0.25, evidence.DPRMS: math.Sqrt(0.3125),
	}, metrics, 1e-12)
}

func TestAgainstRefuses(t *testing.T) {
	reference := []evidence.Position{{Offset: 1}, {Offset: 2}}
	for want, candidate := range map[string][]evidence.Position{
		"no scored positions":    nil,
		"1 of the candidate's 2": {{Offset: 1}, {Offset: 3}},
		"out of order":           {{Offset: 2}, {Offset: 1}},
		"kl_mean is NaN":         {{Offset: 1, KL: float32(math.NaN())}},
		"ppl is +Inf":            {{Offset: 1, NLL: 1000}},
	} {
		_, err := Against(reference, candidate)
		assert.ErrorContains(t, err, want)
	}
}
