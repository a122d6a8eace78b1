package judge

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/evidence"
)

func TestOnlyAClearLossOfSpeedFailsAsDrift(t *testing.T) {
	timed := func(repeats ...float64) *evidence.Result {
		return &evidence.Result{
			Metrics: evidence.Metrics{
				evidence.DecodeTPS: repeats[1],
			},
			Samples: map[evidence.Metric][]float64{evidence.DecodeTPS: repeats},
		}
	}
	disturbed := timed(79, 80, 81)
	disturbed.Disturbed = true
	watched := evidence.Descriptors{{Metric: evidence.DecodeTPS, Better: evidence.Higher, Tolerance: 0.1, Noisy: true}}
	for name, c := range map[string]struct {
		result *evidence.Result
		want   evidence.Outcome
	}{
		"a fifth slower":      {timed(79, 80, 81), evidence.Fail},
		"the usual noise":     {timed(94, 95, 96), ""},
		"faster":              {timed(129, 130, 131), evidence.Warning},
		"repeats that differ": {timed(64, 80, 100), evidence.Warning},
		"a busy host":         {disturbed, evidence.Warning},
	} {
		var got evidence.Outcome
		if drift := compare("series", timed(98, 100, 102), c.result, watched); drift != nil {
			got = drift.Outcome
		}
		assert.Equal(t, c.want, got, name)
	}
}
