package judge

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

func TestGates(t *testing.T) {
	gates := map[string]config.Gate{
		"ppl": {Max: new(10.0)}, "ref.ppl": {Min: new(2.0), Max: new(5.0)}, "kl_mean": {Max: new(0.1)},
		"hit_rate": {Min: new(1.0)},
	}
	outcomes := func(result evidence.Result, metrics evidence.Metrics) (got []evidence.Outcome) {
		var limits []evidence.Limit
		picked := GatesFor(gates, result.Stage)
		for _, metric := range slices.Sorted(maps.Keys(picked)) {
			limits = append(limits, LimitsOf(result.Stage, metric, picked[metric])...)
		}
		for _, gate := range Gates(limits, &result, metrics) {
			got = append(got, gate.Outcome)
		}
		return got
	}
	pass, fail := evidence.Pass, evidence.Fail
	assert.Equal(t, []evidence.Outcome{pass, fail}, outcomes(evidence.Result{Stage: "ref"}, evidence.Metrics{"ppl": 7}))
	assert.Equal(t, []evidence.Outcome{pass, pass},
		outcomes(evidence.Result{Stage: "cand"}, evidence.Metrics{"ppl": 7, "kl_mean": 0.1}))
	partial := evidence.Result{
		Stage: "cand", Partial: true, Decided: []evidence.Metric{"kl_mean"},
		StoppedOn: evidence.Fields{"kl_mean.max": "0.1"},
	}
	assert.Equal(t, []evidence.Outcome{fail, evidence.Unchecked},
		outcomes(partial, evidence.Metrics{"ppl": 70, "kl_mean": 1}))
	partial.StoppedOn["kl_mean.max"] = "5"
	assert.Equal(t, []evidence.Outcome{evidence.Unchecked}, outcomes(partial, evidence.Metrics{"kl_mean": 0.01}),
		"it decided another limit")
	assert.Empty(t, outcomes(evidence.Result{Stage: "niah"}, evidence.Metrics{}))
}

func TestDriftIsFromTheBaselineNotTheLastResult(t *testing.T) {
	results := store.Results(t.TempDir())
	measure := func(id string, ppl float64, kernel string) *evidence.Drift {
		result := &evidence.Result{
			Schema: 1, ID: id, Key: "k", Metrics: evidence.Metrics{"ppl": ppl},
			Host: evidence.Host{State: evidence.Fields{"kernel": kernel}},
		}
		require.NoError(t, results.SaveResult(result))
		drift, err := Drift(&store.Auditor{Results: results}, config.Drift{}, "series", result, nil)
		require.NoError(t, err)
		return drift
	}
	assert.Nil(t, measure("1", 10, "a"))
	assert.Nil(t, measure("2", 10, "b"))
	assert.Equal(t, evidence.Warning, measure("3", 10.04, "a").Outcome)
	crept := measure("4", 10.08, "b")
	assert.Equal(t, evidence.Fail, crept.Outcome)
	assert.Equal(t, []evidence.Change{{Field: "kernel", From: "a", To: "b"}}, crept.Changes)
	assert.Equal(t, evidence.Fail, measure("5", 10.08, "b").Outcome)

	require.NoError(t, results.AcceptBaseline("series", "k", "5", "6"))
	assert.Nil(t, measure("7", 10.08, "b"))
}

func TestSeries(t *testing.T) {
	under := func(image, dump string) *evidence.Result {
		return &evidence.Result{Protocol: evidence.Fields{evidence.FieldImage: image, evidence.FieldDump: dump}}
	}
	reference, another := &evidence.Result{Key: "r"}, &evidence.Result{Key: "other"}
	series := Series(under("old", "1"), reference, false)
	assert.Equal(t, series, Series(under("old", "2"), reference, false))
	assert.NotEqual(t, series, Series(under("old", "1"), another, false))
	assert.NotEqual(t, series, Series(under("new", "1"), reference, false))
	assert.Equal(t, Series(under("old", "1"), reference, true), Series(under("new", "1"), reference, true))
}

func TestAnchorIsHeldAcrossItsOwnImages(t *testing.T) {
	under := func(image string) *evidence.Result {
		return &evidence.Result{Subject: evidence.Subject{Overrides: evidence.Fields{evidence.FieldImage: image}}}
	}
	assert.Equal(t, Series(under("old"), nil, true), Series(under("new"), nil, true))
	assert.NotEqual(t, Series(under("old"), nil, false), Series(under("new"), nil, false))
}
