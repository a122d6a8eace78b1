package evidence

import (
	"slices"
	"time"
)

// Verdict is the judgement of a run, or of one checkpoint in it.
type Verdict string

// The verdicts.
const (
	VerdictPass Verdict = "pass"
	// VerdictProvisional is a pass that rests on a partial result.
	VerdictProvisional Verdict = "provisional pass"
	VerdictFail        Verdict = "fail"
	VerdictError       Verdict = "error"
	VerdictNotJudged   Verdict = "not judged"
)

// Run is the record of one census: which results answered it and how they were judged.
type Run struct {
	Schema int `json:"schema"`
	// Seal is the SHA-256 of the rest of the file, in the canonical form of RFC 8785.
	Seal Digest `json:"seal,omitempty"`
	// ID is unique across hosts and sorts by time.
	ID     string `json:"run"`
	Census string `json:"census"`
	Host   Host   `json:"host"`
	// Config is the digest of the config file's absolute path, which tells apart configs that share a results folder.
	Config    Digest    `json:"config"`
	Reference string    `json:"reference,omitempty"`
	Started   time.Time `json:"started"`
	Finished  time.Time `json:"finished"`
	// Interrupted is set where a signal ended the run before its last job.
	Interrupted bool     `json:"interrupted,omitempty"`
	Verdict     Verdict  `json:"verdict"`
	Notices     []string `json:"notices,omitempty"`
	// Results has the jobs that were asked for, and then any other that has something to report.
	Results []Entry `json:"results"`
	// Supporting has the rest that the verdict rests on: checks that ran unasked, and results of earlier runs.
	Supporting []Entry `json:"supporting,omitempty"`
	Terms      *Terms  `json:"terms,omitempty"`
}

// Entries gives the results, and then the supporting ones.
func (r *Run) Entries() []Entry {
	if len(r.Supporting) == 0 {
		return r.Results
	}
	return slices.Concat(r.Results, r.Supporting)
}

// AddUnasked adds a job that nobody asked for.
func (r *Run) AddUnasked(entry Entry) {
	if entry.Status == OK && len(entry.Faults)+len(entry.Remarks) == 0 {
		r.Supporting = append(r.Supporting, entry)
	} else {
		r.Results = append(r.Results, entry)
	}
}

// Entry is one job of a run.
type Entry struct {
	Stage      Stage  `json:"stage"`
	Checkpoint string `json:"checkpoint"`
	Corpus     string `json:"corpus"`
	// Status is the result's own, after faults, gates, drift and the config's expectations.
	Status  Status  `json:"status"`
	Reused  bool    `json:"reused"`
	Partial bool    `json:"partial"`
	Metrics Metrics `json:"metrics"`
	// Descriptors describe those of the metrics that are not common ones.
	Descriptors Descriptors `json:"descriptors,omitempty"`
	// Key and Result locate the stored result. A job that never started has neither.
	Key    Key    `json:"key,omitempty"`
	Result string `json:"result,omitempty"`
	// Reason says why no earlier result was reused.
	Reason  string   `json:"reason,omitempty"`
	Problem *Problem `json:"problem,omitempty"`
	Notices []string `json:"notices,omitempty"`
	Gates   []Gate   `json:"gates,omitempty"`
	Drift   *Drift   `json:"drift,omitempty"`
	Faults  []Fault  `json:"faults,omitempty"`
	// Explainable marks a cand entry whose KL stage explain could trace. Culprits are what an explain entry found.
	Explainable bool      `json:"explainable,omitempty"`
	Culprits    []Culprit `json:"culprits,omitzero"`
	// Remarks are notices that come from setting this result beside the others.
	Remarks []string `json:"remarks,omitempty"`
	// NotJudged says why a candidate cannot pass on this result, as when the reference is broken.
	NotJudged string `json:"not_judged,omitempty"`
	// CachedCommit says which commit stood in for the checkpoint's revision because the Hub did not answer, and why.
	CachedCommit string `json:"cached_commit,omitempty"`
}

// Bound is the side of a limit that a gate guards.
type Bound string

// The bounds.
const (
	Max Bound = "max"
	Min Bound = "min"
)

// Gate is one limit applied to one metric.
type Gate struct {
	Metric Metric  `json:"metric"`
	Bound  Bound   `json:"bound"`
	Limit  float64 `json:"limit"`
	Value  float64 `json:"value"`
	// Outcome is Pass, Fail, or Unchecked where a partial result cannot decide it.
	Outcome Outcome `json:"outcome"`
}

// Drift is a move in numbers that should have repeated.
type Drift struct {
	// Series names the results that should repeat one another.
	Series Key `json:"series"`
	// Baseline is the ID of the result that this one is held to.
	Baseline string `json:"baseline"`
	Moves    []Move `json:"moves"`
	// Changes are the differences in host state and image since the baseline, if any.
	Changes []Change `json:"changes,omitempty"`
	// Outcome is Fail beyond the tolerance and Warning within it.
	Outcome Outcome `json:"outcome"`
}

// Move is one metric that drifted.
type Move struct {
	Metric Metric  `json:"metric"`
	From   float64 `json:"from"`
	To     float64 `json:"to"`
	// Tolerance is the largest move allowed, in the metric's own unit.
	Tolerance float64 `json:"tolerance"`
}

// HasFault reports whether the entry has a fault that the config does not accept.
func (e Entry) HasFault() bool {
	return slices.ContainsFunc(e.Faults, func(fault Fault) bool { return !fault.Accepted })
}

// JobName names a job the way people do.
type JobName struct {
	Stage              Stage
	Checkpoint, Corpus string
}

// JobName names the entry's job.
func (e Entry) JobName() JobName { return JobName{e.Stage, e.Checkpoint, e.Corpus} }
