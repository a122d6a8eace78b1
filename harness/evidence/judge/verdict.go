package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"census/harness/evidence"
)

// Verdict judges a whole run. It passes only if each of its candidates does, or the reference where it has none.
func Verdict(run *evidence.Run) evidence.Verdict {
	verdict, _ := gravest(run)
	return verdict
}

// WhyNotJudged gives the reason for that verdict on a run.
func WhyNotJudged(run *evidence.Run) string {
	_, why := gravest(run)
	return why
}

func gravest(run *evidence.Run) (worst evidence.Verdict, why string) {
	byCheckpoint := map[string][]evidence.Entry{}
	for _, entry := range run.Entries() {
		byCheckpoint[entry.Checkpoint] = append(byCheckpoint[entry.Checkpoint], entry)
	}
	var corpora []string
	if run.Terms != nil {
		corpora = run.Terms.Corpora
	}
	order := []evidence.Verdict{
		evidence.VerdictPass, evidence.VerdictProvisional, evidence.VerdictNotJudged, evidence.VerdictError,
		evidence.VerdictFail,
	}
	for _, name := range slices.Sorted(maps.Keys(byCheckpoint)) {
		verdict, since := Checkpoint(run, byCheckpoint[name], corpora)
		// Most gates are on candidates, so a reference beside them need not have any.
		excused := verdict == evidence.VerdictNotJudged && name == run.Reference && len(byCheckpoint) > 1
		if !excused && slices.Index(order, verdict) > slices.Index(order, worst) {
			worst, why = verdict, name+": "+since
		}
	}
	return cmp.Or(worst, evidence.VerdictNotJudged), why
}

// Checkpoint judges one checkpoint's entries, which must cover the given corpora to pass.
// Where the verdict is "not judged", the text says why, to follow the word "since".
func Checkpoint(
	run *evidence.Run, entries []evidence.Entry, corpora []string,
) (verdict evidence.Verdict, since string) {
	some := func(test func(evidence.Entry) bool) bool { return slices.ContainsFunc(entries, test) }
	switch {
	case some(func(e evidence.Entry) bool { return e.Status == evidence.Failed }):
		return evidence.VerdictFail, ""
	case some(func(e evidence.Entry) bool { return e.Status != evidence.OK }):
		return evidence.VerdictError, ""
	}
	if i := slices.IndexFunc(entries, func(e evidence.Entry) bool { return e.NotJudged != "" }); i >= 0 {
		return evidence.VerdictNotJudged, entries[i].NotJudged
	}
	if missing := missingGates(run, entries, corpora); missing != "" {
		return evidence.VerdictNotJudged, missing
	}
	switch {
	case !some(guardsQuality):
		return evidence.VerdictNotJudged, NoQualityGate
	case lacksSettings(run, entries):
		return evidence.VerdictNotJudged, "its settings were not compared with the reference's; " +
			"run `census run settings` with the reference's file in place, or accept " + evidence.FaultUnknownSettings
	case some(func(e evidence.Entry) bool { return e.Partial }):
		return evidence.VerdictProvisional, ""
	}
	return evidence.VerdictPass, ""
}

// NoQualityGate is the reason for not judging a checkpoint that no gate could have failed for its quality.
const NoQualityGate = "no gate bears on its quality"

func guardsQuality(entry evidence.Entry) bool {
	return slices.ContainsFunc(entry.Gates, func(gate evidence.Gate) bool {
		return entry.Descriptors.Of(gate.Metric).GuardsQuality(gate.Bound)
	})
}

func lacksSettings(run *evidence.Run, entries []evidence.Entry) bool {
	if run.Terms == nil {
		return false
	}
	listing, _ := run.Terms.Listing(entries[0].Checkpoint)
	return listing.Compared && !accepts(listing, evidence.FaultUnknownSettings) &&
		!slices.ContainsFunc(entries, func(e evidence.Entry) bool { return e.Stage == evidence.StageSettings })
}

// missingGates names the gates on a checkpoint that none of its entries has measured.
func missingGates(run *evidence.Run, entries []evidence.Entry, corpora []string) string {
	if run.Terms == nil {
		return ""
	}
	var metrics, stages []string
	for _, limit := range run.Terms.Gates {
		if limit.Optional || !appliesTo(limit, entries[0].Checkpoint == run.Reference) ||
			isMeasured(limit, entries, corpora) {
			continue
		}
		if !slices.Contains(metrics, string(limit.Metric)) {
			metrics = append(metrics, string(limit.Metric))
		}
		if !slices.Contains(stages, string(limit.Stage)) {
			stages = append(stages, string(limit.Stage))
		}
	}
	if len(metrics) == 0 {
		return ""
	}
	return fmt.Sprintf("there is no result for the gate on %s, which `census run %s` measures",
		strings.Join(metrics, " and "), strings.Join(stages, " "))
}

func appliesTo(limit evidence.Limit, isReference bool) bool {
	switch {
	case limit.Stage == evidence.StageFloor: // which is a row of its own
		return false
	case limit.Stage == evidence.StageRef:
		return isReference
	case limit.Stage == evidence.StageCand, limit.Metric == evidence.CosineDrift,
		evidence.NeedleMetrics.Has(limit.Metric) && limit.Metric != evidence.NeedleNLL:
		return !isReference
	}
	return true
}

func isMeasured(limit evidence.Limit, entries []evidence.Entry, corpora []string) bool {
	var measuredOn []string
	for _, entry := range entries {
		if _, measured := entry.Metrics[limit.Metric]; measured && entry.Stage == limit.Stage {
			measuredOn = append(measuredOn, entry.Corpus)
		}
	}
	scoresEachCorpus := limit.Stage == evidence.StageRef || limit.Stage == evidence.StageCand
	if scoresEachCorpus && slices.ContainsFunc(corpora, func(corpus string) bool {
		return !slices.Contains(measuredOn, corpus)
	}) {
		return false
	}
	return len(measuredOn) > 0
}
