// Package openai is the openai engine.
package openai

import "census/harness/engine"

// Definition is this engine's entry in the list of engines.
var Definition = engine.Definition{Name: "openai"}
