package judge

import (
	"fmt"
	"maps"
	"slices"

	"census/harness/config"
	"census/harness/evidence"
)

// GatesFor picks the gates of a stage. One that names the stage replaces a general one on the same metric.
func GatesFor(gates map[string]config.Gate, stage evidence.Stage) map[evidence.Metric]config.Gate {
	picked := map[evidence.Metric]config.Gate{}
	for key, gate := range gates {
		only, metric := config.GateTarget(key)
		if _, taken := picked[metric]; only == stage || only == "" && !taken {
			picked[metric] = gate
		}
	}
	return picked
}

// LimitsOf splits a gate into its bounds.
func LimitsOf(stage evidence.Stage, metric evidence.Metric, gate config.Gate) (limits []evidence.Limit) {
	if gate.Min != nil {
		limits = append(limits, evidence.Limit{Stage: stage, Metric: metric, Bound: evidence.Min, Limit: *gate.Min})
	}
	if gate.Max != nil {
		limits = append(limits, evidence.Limit{Stage: stage, Metric: metric, Bound: evidence.Max, Limit: *gate.Max})
	}
	return limits
}

// StoppedOn spells limits as a partial result records them.
func StoppedOn(limits ...evidence.Limit) evidence.Fields {
	fields := evidence.Fields{}
	for _, limit := range limits {
		fields[string(limit.Metric)+"."+string(limit.Bound)] = fmt.Sprint(limit.Limit)
	}
	return fields
}

// Gates compares a result's point estimates, as its entry has them, with the limits on its stage.
func Gates(limits []evidence.Limit, result *evidence.Result, metrics evidence.Metrics) (gates []evidence.Gate) {
	for _, limit := range limits {
		value, measured := metrics[limit.Metric]
		if limit.Stage != result.Stage || !measured {
			continue
		}
		gate := evidence.Gate{
			Metric: limit.Metric, Bound: limit.Bound, Limit: limit.Limit, Value: value, Outcome: evidence.Pass,
		}
		switch {
		case result.Partial && !decides(result, limit):
			gate.Outcome = evidence.Unchecked
		case limit.Bound == evidence.Min && value < limit.Limit, limit.Bound == evidence.Max && value > limit.Limit:
			gate.Outcome = evidence.Fail
		}
		gates = append(gates, gate)
	}
	return gates
}

// decides reports whether a partial pass settled this very limit.
func decides(partial *evidence.Result, limit evidence.Limit) bool {
	return slices.Contains(partial.Decided, limit.Metric) &&
		maps.Equal(partial.StoppedOn, partial.StoppedOn.With(StoppedOn(limit)))
}
