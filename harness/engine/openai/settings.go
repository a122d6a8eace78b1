package openai

import (
	"context"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
)

// CompareProtocol implements engine.Comparer for GGUF files. The server is the user's own, so only the headers decide.
func (e *Engine) CompareProtocol(checkpoint config.Checkpoint) (protocol evidence.Fields, inImage bool) {
	if model.FormatAt(string(checkpoint.Path)) != model.GGUF {
		return nil, false
	}
	return evidence.Fields{"comparer": "gguf/1"}, false
}

// ReadSettings implements engine.Comparer.
func (e *Engine) ReadSettings(s *engine.Session) (model.Settings, error) {
	return gguf.SettingsToKeep(s.Files)
}

// CompareSettings implements engine.Comparer.
func (e *Engine) CompareSettings(_ context.Context, s *engine.Session, stored []byte) ([]evidence.Difference, error) {
	reference, candidate, err := gguf.SettingsToCompare(stored, s.Files)
	if err != nil {
		return nil, err
	}
	return gguf.AsFound(gguf.CompareSettings(reference, candidate)), nil
}
