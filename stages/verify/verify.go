// Package verify is the verify stage.
package verify

import "census/harness"

// Stage is this stage's entry in the list of stages.
var Stage = harness.Stage{Section: "verify"}
