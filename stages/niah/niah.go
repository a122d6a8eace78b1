// Package niah is the niah stage.
package niah

import "census/harness"

// Stage is this stage's entry in the list of stages.
var Stage = harness.Stage{Section: "niah"}
