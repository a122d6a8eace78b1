// Package ppl is the ppl stage.
package ppl

import "census/harness"

// Stage is this stage's entry in the list of stages.
var Stage = harness.Stage{Section: "ppl"}
