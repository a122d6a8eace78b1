// Package engine says how census asks an image a question. An engine implements
// Engine and whichever of Verifier, Comparer, Scorer, Retriever and Server it can; stages
// ask for the ones they need.
package engine

import (
	"context"
	"io"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
	"census/harness/model"
)

// Definition is an engine's entry in the list of engines.
type Definition struct {
	// Name is the config's word for the engine.
	Name string
	// Formats are the kinds of checkpoint that a glob or a repository is searched for.
	Formats []model.Format
	// Mixes is set for an engine that can share a config, and a reference's dump, with others that have it set.
	Mixes bool
	// ScoreSettings is a zero value of the engine's own part of stages.ppl, if it is a Scorer.
	ScoreSettings any
	// New reports with cfg.Problemf every setting that the engine would have to drop.
	// It reads no file and starts nothing.
	New func(cfg *config.Config) Engine
}

// Engine is what every engine does.
type Engine interface {
	// Files lists every file that the engine reads for the checkpoint, the weights first.
	// It is empty where they cannot be known, and then no result is reused.
	Files(checkpoint config.Checkpoint) ([]model.File, error)
}

// Native is an engine that can also run from the host's own programs.
type Native interface {
	// Programs implements runtime.Parts. The files are absolute paths, with a program first.
	Programs(searched []string) (files []string, err error)
}

// Verifier checks a checkpoint's files without a GPU.
type Verifier interface {
	// VerifyProtocol names the verifier, and says whether it runs in the image.
	VerifyProtocol() (protocol evidence.Fields, inImage bool)
	// Verify returns a bad checkpoint as failed checks. The error is for a check that could not be made.
	Verify(ctx context.Context, s *Session) (model.Verification, error)
}

// Scanner is a Verifier that can share the read that hashes a file.
type Scanner interface {
	// Scan returns a sink for the whole file, closed only if all of it was written.
	// A later Verify need not read the file again. Scans run in parallel.
	Scan(file model.File) io.WriteCloser
}

// Comparer compares a candidate's settings with the reference's, without loading either.
type Comparer interface {
	// CompareProtocol names the comparison, and says whether it may start the image.
	// The protocol is nil for a checkpoint whose settings the engine cannot read.
	CompareProtocol(checkpoint config.Checkpoint) (protocol evidence.Fields, inImage bool)
	// ReadSettings gives all that a later comparison needs of the reference, whose files may be gone by then.
	ReadSettings(s *Session) (model.Settings, error)
	CompareSettings(ctx context.Context, s *Session, reference []byte) ([]evidence.Difference, error)
}

// Scorer measures perplexity and KL.
type Scorer interface {
	// PlanScore has read fill in the engine's own part of stages.ppl, and reports with Problemf what it cannot honour.
	PlanScore(read func(settings any), quick bool) ScorePlan
}

// ScorePlan is how an engine will score under a config.
type ScorePlan struct {
	// Protocol is every setting that can move the numbers, with a scorer version.
	Protocol evidence.Fields
	// MaxPositions is about how many positions the settings allow. Zero means the whole corpus.
	MaxPositions int64
	// Score returns records only if they are complete and finite.
	Score func(ctx context.Context, s *Session, request ScoreRequest) (kl.Score, error)
}

// ScoreRequest is one pass over a corpus.
type ScoreRequest struct {
	Corpus config.Corpus
	// Worst is how many passages a candidate keeps.
	Worst int
	// Dump is the reference dump. A reference pass writes it, into a folder that holds nothing else.
	// Any other pass reads it.
	Dump      string
	Reference bool
	// OtherBatch asks for a batch size other than the protocol's, to measure the noise floor.
	OtherBatch bool
	// StopOn lets the pass end once these gates are decided. Nil asks for a full pass.
	StopOn map[evidence.Metric]config.Gate
	// Compose stands in for Corpus in a pass of a SequenceScorer. Only a reference pass calls it.
	Compose Composer
}

// Composer writes the sequences of a pass. limit is the model's context, or zero if that is unknown.
type Composer func(ctx context.Context, tokenizer Tokenizer, limit int) ([]dump.Sequence, error)

// Tokenizer is the reference's chat template and tokenizer, as its engine applies them.
type Tokenizer interface {
	// Render leaves the last message closed.
	// It returns scoring.ErrRefused for a conversation that the template does not take.
	Render(ctx context.Context, messages []map[string]any, tools []any) (string, error)
	// Cut gives the tokens of a rendered text, with its special tokens parsed.
	Cut(ctx context.Context, text string) ([]int32, error)
}

// SequenceScorer scores sequences of tokens that a stage composes, as scored retrieval does.
type SequenceScorer interface {
	// PlanSequences reports with Problemf what it cannot honour.
	PlanSequences() ScorePlan
}

// Retriever runs a retrieval battery of its own. For any other engine census builds one and asks a Server.
type Retriever interface {
	// PlanRetrieval reports with Problemf what the battery cannot honour, and names the battery.
	PlanRetrieval(request RetrievalRequest) evidence.Fields
	Retrieve(ctx context.Context, s *Session, request RetrievalRequest) ([]evidence.Case, []evidence.Answer, error)
}

// RetrievalRequest is a grid of cases.
type RetrievalRequest struct {
	Corpus    config.Corpus
	Depths    []int
	Positions []float64
	// MaxTokens is the budget for an answer; zero leaves the engine's own.
	MaxTokens int
}

// Server serves a checkpoint over HTTP. Stages go through Session.Serve, which shares model loads.
type Server interface {
	// Serve starts the server and returns without waiting for it to load.
	Serve(ctx context.Context, s *Session, request ServeRequest) (*Endpoint, error)
}
