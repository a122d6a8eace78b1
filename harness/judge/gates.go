// Package judge holds results to the config's gates and to their own past. It only
// reads measurements, so changing a limit never measures again.
package judge

import (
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

// Gates compares a result's point estimates, as its entry has them, with their limits.
func Gates(gates map[string]config.Gate, result *evidence.Result, metrics evidence.Metrics) []evidence.Gate {
	var judged []evidence.Gate
	picked := GatesFor(gates, result.Stage)
	for _, metric := range slices.Sorted(maps.Keys(picked)) {
		value, measured := metrics[metric]
		if !measured {
			continue
		}
		add := func(bound evidence.Bound, limit float64, broken bool) {
			outcome := evidence.Pass
			if result.Partial && !slices.Contains(result.Decided, metric) {
				outcome = evidence.Unchecked
			} else if broken {
				outcome = evidence.Fail
			}
			judged = append(judged, evidence.Gate{Metric: metric, Bound: bound, Limit: limit, Value: value, Outcome: outcome})
		}
		if limit := picked[metric].Min; limit != nil {
			add(evidence.Min, *limit, value < *limit)
		}
		if limit := picked[metric].Max; limit != nil {
			add(evidence.Max, *limit, value > *limit)
		}
	}
	return judged
}
