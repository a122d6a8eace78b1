// Package halogen is the halogen engine.
package halogen

import "census/harness/engine"

// Definition is this engine's entry in the list of engines.
var Definition = engine.Definition{Name: "halogen"}
