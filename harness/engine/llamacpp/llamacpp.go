// Package llamacpp is the llama.cpp engine.
package llamacpp

import "census/harness/engine"

// Definition is this engine's entry in the list of engines.
var Definition = engine.Definition{Name: "llama.cpp"}
