package engine

import (
	"context"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/model"
)

// Explainer finds out which tensors or settings a candidate's KL comes from.
type Explainer interface {
	// ExplainProtocol names the method. The error says why this checkpoint cannot be explained.
	ExplainProtocol(checkpoint config.Checkpoint) (evidence.Fields, error)
	Explain(ctx context.Context, s *Session, request ExplainRequest) (*evidence.Explanation, error)
}

// ExplainRequest is one candidate's explanation on one corpus.
type ExplainRequest struct {
	Corpus config.Corpus
	// Dump is the reference dump.
	Dump string
	// Reference is the checkpoint whose tensors are put back, and ReferenceFiles its files on this host.
	Reference      config.Checkpoint
	ReferenceFiles []model.File
	// Windows is how many a culprit is measured on. Zero leaves that to the engine.
	Windows int
}
