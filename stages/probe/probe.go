// Package probe is the probe stage.
package probe

import "census/harness"

// Stage is this stage's entry in the list of stages.
var Stage = harness.Stage{Section: "probe"}
