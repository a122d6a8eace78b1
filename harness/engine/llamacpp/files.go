package llamacpp

import (
	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
)

// Files implements engine.Engine.
func (e *Engine) Files(checkpoint config.Checkpoint) ([]engine.File, error) {
	return []engine.File{{Role: evidence.RoleWeights, Path: string(checkpoint.Path)}}, nil
}
