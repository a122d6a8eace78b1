package run

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/stage"
)

// cost is what a job is expected to take.
type cost struct {
	seconds                 float64
	resultBytes, cacheBytes int64
	// known is set where the figures come from earlier results.
	known bool
}

// estimate is the cost of every job that may still have to run.
type estimate struct {
	cost
	jobs, unknown int
}

// readCosts expects a job to take what it did last time, or else what a job of its stage and corpus did.
func (r *resolver) readCosts() map[*job]cost {
	costs, alike := map[*job]cost{}, map[evidence.JobName]cost{}
	kind := func(name evidence.JobName) evidence.JobName {
		return evidence.JobName{Stage: name.Stage, Corpus: name.Corpus}
	}
	for name := range r.archive.latest() {
		if _, found := alike[kind(name)]; !found {
			alike[kind(name)] = costOf(r.archive.lastResult(name))
		}
	}
	for _, j := range r.jobs {
		if j.state == finished {
			continue
		}
		expected := cmp.Or(costOf(r.archive.lastResult(j.Name())), alike[kind(j.Name())])
		if !expected.known && j.DumpBytes != nil {
			var corpusBytes int64
			if j.Corpus != nil {
				corpusBytes = r.inputs.corpora[j.Corpus.Name].stamp.Bytes
			}
			expected.cacheBytes = j.DumpBytes(corpusBytes)
		}
		costs[j] = expected
	}
	return costs
}

func costOf(result *evidence.Result) cost {
	if result == nil {
		return cost{}
	}
	spent := cost{seconds: result.DurationSeconds, known: true}
	for _, artifact := range result.Artifacts {
		spent.resultBytes += artifact.Bytes
	}
	if result.Scoring != nil {
		spent.cacheBytes = result.Scoring.DumpBytes
	}
	return spent
}

func (r *resolver) estimate(costs map[*job]cost) (total estimate) {
	for j, expected := range costs {
		if j.state == finished || j.Needs < stage.NeedsGPU {
			continue
		}
		total.jobs++
		if !expected.known {
			total.unknown++
		}
		total.seconds += expected.seconds / float64(len(r.devices.gpus))
		total.resultBytes += expected.resultBytes
		total.cacheBytes += expected.cacheBytes
	}
	return total
}

// String is empty where there is nothing to go by.
func (e estimate) String() string {
	if e.unknown == e.jobs {
		return ""
	}
	text := fmt.Sprintf("estimate from earlier results: up to %d job(s) in about %s, using %s of disk",
		e.jobs-e.unknown,
		time.Duration(math.Ceil(e.seconds))*time.Second, display.Bytes(e.resultBytes+e.cacheBytes))
	if e.unknown > 0 {
		text += fmt.Sprintf(", and %d more of unknown length", e.unknown)
	}
	return text
}
