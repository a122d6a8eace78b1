package judge

import (
	"fmt"
	"maps"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/stats"
)

const (
	// leastLost keeps one or two unlucky cases from failing a candidate.
	leastLost = 3
	// A loss at one depth alone must be larger, since each depth is another chance of bad luck.
	leastLostAtDepth = 6

	lostAtDepth  = "at depth %d it retrieves %d codes, and the reference %d"
	nextTemplate = "check its chat template and its end token"
)

// checkBehaviour compares a candidate's retrieval and replies with the reference's. Without the reference's result,
// a candidate that a perfect reference would fault is not judged, since the real one may be no better.
func (j Job) checkBehaviour(reference *evidence.Result, terms *evidence.Terms) {
	if reference != nil {
		j.checkRetrieval(reference)
		j.checkReplies(reference)
		return
	}
	perfect := &evidence.Result{
		Cases:   slices.Clone(j.Result.Cases),
		Metrics: evidence.Metrics{evidence.Hits: float64(len(j.Result.Cases))},
	}
	for i := range perfect.Cases {
		perfect.Cases[i].Outcome = evidence.Hit
	}
	trial := Job{&evidence.Entry{Checkpoint: j.Checkpoint, Metrics: j.Metrics}, j.Result}
	trial.checkBehaviour(perfect, terms)
	trial.conclude(terms)
	if trial.HasFault() {
		j.NotJudged = fmt.Sprintf("it did badly in %s, and the reference has no such result to compare", j.Stage)
	}
}

// checkRetrieval faults a candidate that loses most of what the reference retrieves, in all or at one depth.
func (j Job) checkRetrieval(reference *evidence.Result) {
	if len(reference.Cases) == 0 || len(j.Result.Cases) == 0 {
		return
	}
	const next = "read its answers with `census compare --detail`"
	if j.Result.Cases[0].IsScored() {
		j.checkScoredRetrieval(reference)
		return
	}
	before, after := int(reference.Metrics[evidence.Hits]), int(j.Metrics[evidence.Hits])
	if before-after >= leastLost && 2*after < before {
		j.fault(evidence.FaultLostRetrieval, next,
			"it retrieves %d of %d codes, and the reference %d", after, len(j.Result.Cases), before)
		return
	}
	theirs, own := hitsByDepth(reference.Cases), hitsByDepth(j.Result.Cases)
	for _, depth := range slices.Sorted(maps.Keys(theirs)) {
		if theirs[depth]-own[depth] >= leastLostAtDepth && 4*own[depth] <= theirs[depth] {
			j.fault(evidence.FaultLostRetrieval, next, lostAtDepth, depth, own[depth], theirs[depth])
			return
		}
	}
}

// checkScoredRetrieval names the first depth at which most hits are lost. With so many cases a weak reference has a few
// lucky hits, so the loss must also be a fifth of the cases, or certain to be over a nat per code.
func (j Job) checkScoredRetrieval(reference *evidence.Result) {
	theirs, own := hitsByDepth(reference.Cases), hitsByDepth(j.Result.Cases)
	for _, cases := range stats.Group(j.Result.Cases, func(c evidence.Case) int { return c.Depth }) {
		depth := cases[0].Depth
		lost, change := theirs[depth]-own[depth], stats.DescribeNeedles(reference.Cases, cases).Change
		beyondLuck := 5*lost >= len(cases) || change[evidence.NeedleNLL].Low > 1
		if lost >= leastLost && lost > own[depth] && beyondLuck {
			j.fault(evidence.FaultLostRetrieval, "see each depth with `census compare --detail`", lostAtDepth, depth,
				own[depth], theirs[depth])
			return
		}
	}
}

func hitsByDepth(cases []evidence.Case) map[int]int {
	hits := map[int]int{}
	for _, c := range cases {
		if c.Outcome == evidence.Hit {
			hits[c.Depth]++
		}
	}
	return hits
}

// checkReplies lets a candidate run on where the reference does too, as base models do.
func (j Job) checkReplies(reference *evidence.Result) {
	if !j.Result.Replies.RunOn() || reference.Replies != nil && 2*reference.Replies.Endless >= reference.Replies.Asked {
		return
	}
	if reference.Replies != nil && reference.Replies.Endless > 0 &&
		j.Result.Replies.Endless <= reference.Replies.Endless+1 {
		return // Where the reference runs on at times, one reply more is luck.
	}
	j.fault(evidence.FaultEndlessReplies, nextTemplate,
		"its replies do not end: %d of %d ran on until census stopped them", j.Result.Replies.Endless,
		j.Result.Replies.Asked)
}

func (j Job) remarkOnReferenceReplies() {
	if j.Result.Replies.RunOn() {
		j.remark("its replies do not end; unless it is a base model, %s", nextTemplate)
	}
}
