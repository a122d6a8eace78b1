// Package api is the api stage.
package api

import "census/harness"

// Stage is this stage's entry in the list of stages.
var Stage = harness.Stage{Section: "api"}
