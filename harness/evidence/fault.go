package evidence

import "slices"

// Fault is a way in which a checkpoint is broken whatever the gates allow.
type Fault struct {
	// Name is what a checkpoint's `accept` takes: one of FaultNames, or the key of a setting.
	Name    string `json:"name"`
	Message string `json:"message"`
	// Next is what the user can do about it, other than accept it.
	Next string `json:"next,omitempty"`
	// Accepted is set where the config lets this fault pass.
	Accepted bool `json:"accepted,omitempty"`
}

// The faults that are not a setting.
const (
	FaultZeroWeights    = "zero_weights"
	FaultDeadModel      = "dead_model"
	FaultWorseReference = "worse_reference"
	FaultLostRetrieval  = "lost_retrieval"
	FaultEndlessReplies = "endless_replies"
	// FaultUnknownSettings fails nothing. It keeps a candidate from passing while the reference's settings are unknown.
	FaultUnknownSettings = "unknown_settings"
)

// FaultNames lists the faults that are not a setting.
var FaultNames = []string{
	FaultZeroWeights, FaultDeadModel, FaultWorseReference, FaultLostRetrieval, FaultEndlessReplies,
	FaultUnknownSettings,
}

// Severity says how much a difference in settings matters.
type Severity string

// The severities.
const (
	Harmless Severity = "harmless"
	Notable  Severity = "notice"
	Breaking Severity = "fault"
)

// Exceeds reports whether s is the graver of the two.
func (s Severity) Exceeds(other Severity) bool {
	order := []Severity{Harmless, Notable, Breaking}
	return slices.Index(order, s) > slices.Index(order, other)
}

// Difference is a setting in which a candidate departs from the reference.
type Difference struct {
	Key string `json:"key"`
	// Reference and Candidate are the two values as people read them. A long value is cut to the part that differs.
	Reference string   `json:"reference"`
	Candidate string   `json:"candidate"`
	Severity  Severity `json:"severity"`
	// Effect says what the difference does, such as "changes where a turn ends".
	Effect string `json:"effect,omitempty"`
}

// String describes the difference for people.
func (d Difference) String() string {
	text := d.Key + " is " + d.Candidate + ", and the reference's is " + d.Reference
	if d.Effect != "" {
		text += "; this " + d.Effect
	}
	return text
}

// Zeros describes a tensor in which many adjoining weights are zero.
type Zeros struct {
	Tensor string `json:"tensor"`
	// Share is the part of the tensor that lies in such stretches.
	Share float64 `json:"share"`
	// Faint is the part that lies in stretches of weights so small that a quantiser may round them to zero.
	Faint float64 `json:"faint,omitempty"`
	// Torn marks a stretch of zero bytes that starts or ends within a row, as an unfinished download leaves.
	Torn bool `json:"torn,omitempty"`
	// Suspect marks zeros that look like damage even with no other file to compare them with.
	Suspect bool `json:"suspect,omitempty"`
}

// Replies counts a model's replies to questions that have a short answer.
type Replies struct {
	Asked int `json:"asked"`
	// Endless is how many of them ran on until census stopped them.
	Endless int `json:"endless"`
}

// RunOn reports whether most replies did not end. It is false for nil.
func (r *Replies) RunOn() bool { return r != nil && 2*r.Endless > r.Asked }
