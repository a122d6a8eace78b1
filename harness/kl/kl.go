package kl

import (
	"census/harness/config"
	"census/harness/evidence"
)

// Version is raised by hand whenever a change can move a number, which ends the reuse of older results.
const Version = "1"

// Request describes one pass over a corpus.
type Request struct {
	// Dump is the path of a file that a reference writes, and any other pass reads.
	Dump      string `json:"dump"`
	Reference bool   `json:"reference,omitempty"`
	// Chat is set where the sequences are conversations, and not windows of Seq tokens.
	Chat bool `json:"chat,omitempty"`
	// Needles is set where those conversations are haystacks. The score then has Greedy.
	Needles bool `json:"needles,omitempty"`
	Seq     int  `json:"seq"`
	// Windows is how many to spread over the corpus; zero takes all.
	Windows int `json:"windows,omitempty"`
	// All scores each window from its second token instead of its second half.
	All bool `json:"all,omitempty"`
	// Worst is how many passages a candidate keeps.
	Worst int `json:"worst,omitempty"`
	// Context is the longest sequence that the model is good for; zero is no limit.
	Context int `json:"context,omitempty"`
	// StopOn lets the pass end once these gates are decided.
	StopOn map[evidence.Metric]config.Gate `json:"stop_on,omitempty"`
}

// Score is the outcome of a pass.
type Score struct {
	// Positions are in order of sequence and offset.
	Positions []evidence.Position
	// Greedy says, for each position of a pass over needles, whether the true token was the likeliest.
	Greedy   []bool
	Passages []evidence.Passage
	// Scoring is filled in but for the dump.
	Scoring evidence.Scoring
	// Partial is set where the pass stopped early, and Decided then lists the gates that it settled.
	Partial bool
	Decided []evidence.Metric
	// Differences holds what CheckCutting found.
	Differences []evidence.Difference
}
