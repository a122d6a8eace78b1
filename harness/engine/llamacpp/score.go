package llamacpp

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/model/gguf"
)

// llama.cpp's defaults.
const (
	defaultBatch      = 2048
	defaultMicroBatch = 512
)

// PlanScore implements engine.Scorer.
func (e *Engine) PlanScore(read func(settings any), quick bool) engine.ScorePlan {
	e.cfg.Hint("stages.ppl.chunk", "chunk is halogen's; for llama.cpp set the knob ubatch-size")
	settings := scoring.ReadSettings(e.cfg, read)
	if settings.Scorer == scoring.Tool {
		e.planTool(settings, quick)
	} else {
		e.checkBuiltInKnobs("set stages.ppl.scorer to " + scoring.Tool)
	}
	return settings.Plan(
		func(ctx context.Context, s *engine.Session, request engine.ScoreRequest, text []byte) (kl.Score, error) {
			return e.score(ctx, s, settings, request, text)
		})
}

// PlanSequences implements engine.SequenceScorer.
func (e *Engine) PlanSequences() engine.ScorePlan {
	e.checkBuiltInKnobs("set stages.niah.method to generated")
	return scoring.PlanSequences(
		func(ctx context.Context, s *engine.Session, request engine.ScoreRequest, _ []byte) (kl.Score, error) {
			return e.score(ctx, s, scoring.Settings{}, request, nil)
		})
}

// scoringPass is one pass under way. Its job's paths are this host's.
type scoringPass struct {
	*engine.Session
	job   scorer.Job
	knobs config.Knobs
}

func (e *Engine) score(
	ctx context.Context, s *engine.Session, settings scoring.Settings, request engine.ScoreRequest, content []byte,
) (kl.Score, error) {
	dir, err := os.MkdirTemp(s.Scratch, "score")
	if err != nil {
		return kl.Score{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // else it goes with the session
	pass := e.newScoring(s, settings, request, dir)
	run := pass.builtIn
	if settings.Scorer == scoring.Tool {
		run = pass.tool
	}
	if pass.job.Chat && request.Reference {
		if content, err = e.tokenizeChat(ctx, s, request, content, pass.job); err != nil {
			return kl.Score{}, err
		}
	}
	if err := os.WriteFile(pass.job.Corpus, content, 0o600); err != nil {
		return kl.Score{}, err
	}
	s.Close() // a server would hold the GPU
	s.Progress("loading", 0, 0)
	return run(ctx)
}

func (e *Engine) newScoring(
	s *engine.Session, settings scoring.Settings, request engine.ScoreRequest, dir string,
) *scoringPass {
	knobs := e.knobs(s.Checkpoint)
	for _, name := range serverOnly {
		delete(knobs, name)
	}
	job := scorer.Job{
		Request: settings.Request(request),
		Model:   s.Weights(), Corpus: filepath.Join(dir, corpusFile), Output: dir, OtherBatch: request.OtherBatch,
		GPU: e.cfg.GPU, GPULayers: numberIn(knobs[knobGPULayers]), Overlap: e.cfg.GPU != config.NoGPU,
		Batch: min(cmp.Or(numberIn(knobs[knobBatch]), defaultBatch),
			cmp.Or(numberIn(knobs[knobMicroBatch]), defaultMicroBatch)),
		Options: optionsOf(knobs),
		Threads: cmp.Or(numberIn(knobs[knobBatchThreads]), numberIn(knobs[knobThreads])),
	}
	if header, err := gguf.ReadFile(job.Model); err == nil { // the scorer reports a bad file
		job.Context = declaredContext(header.Metadata, knobs)
	}
	return &scoringPass{Session: s, job: job, knobs: knobs}
}

func (s *scoringPass) record(effective evidence.Fields) {
	for name, value := range effective {
		s.Effective(name, value)
	}
}
