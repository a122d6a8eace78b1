package python

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
	"census/harness/model/safetensors"
)

// PlanScore implements engine.Scorer.
func (e *Engine) PlanScore(read func(settings any), _ bool) engine.ScorePlan {
	settings := scoring.ReadSettings(e.cfg, read)
	if settings.Scorer != scoring.BuiltIn {
		e.cfg.Problemf("stages.ppl.scorer", "engine %s has only the built-in scorer; remove this", e.name)
	}
	return settings.Plan(
		func(ctx context.Context, s *engine.Session, request engine.ScoreRequest, text []byte) (kl.Score, error) {
			return e.score(ctx, s, settings.Request(request), request, text)
		},
	)
}

// PlanSequences implements engine.SequenceScorer.
func (e *Engine) PlanSequences() engine.ScorePlan {
	return scoring.PlanSequences(
		func(ctx context.Context, s *engine.Session, request engine.ScoreRequest, _ []byte) (kl.Score, error) {
			return e.score(ctx, s, scoring.Settings{}.Request(request), request, nil)
		},
	)
}

func (e *Engine) score(
	ctx context.Context, s *engine.Session, request kl.Request, asked engine.ScoreRequest, text []byte,
) (_ kl.Score, err error) {
	if request.Context, err = e.declaredContext(s); err != nil {
		return kl.Score{}, err
	}
	vocabulary, err := safetensors.ReadVocabulary(s.Files)
	if err != nil {
		return kl.Score{}, err
	}
	s.Close() // a server would hold the GPU
	s.Progress("loading", 0, 0)
	started := time.Now()
	sh, err := e.startShim(ctx, s, true)
	if err != nil {
		return kl.Score{}, err
	}
	defer sh.close()
	pass, err := kl.Open(request, vocabulary)
	if err != nil {
		return kl.Score{}, err
	}
	defer pass.Close()
	sequences, corpusTokens, err := e.sequences(ctx, sh, pass, request, asked, text)
	if err != nil {
		return kl.Score{}, err
	}
	model, err := e.load(ctx, sh, kl.Longest(sequences)-1, asked.OtherBatch)
	defer model.close()
	if err != nil {
		return kl.Score{}, err
	}
	// A window's last token is never run, so it need not fit the context.
	width, err := model.check(ctx, sequences[0].Tokens[:max(2, len(sequences[0].Tokens)-1)])
	if err != nil {
		return kl.Score{}, err
	}
	cut := func() ([]dump.Sequence, int, error) { return sequences, corpusTokens, nil }
	if err := pass.Begin(width, cut); err != nil {
		return kl.Score{}, err
	}
	s.Phase("load", time.Since(started))

	defer func(started time.Time) { s.Phase("score", time.Since(started)) }(time.Now())
	done := 0
	progress := func(rows int) {
		done += rows
		s.Progress("scoring", int64(done), int64(len(pass.Positions())))
	}
	progress(0)
	return pass.Run(func(numbers []int) error { return model.score(ctx, pass, numbers, progress) })
}

// declaredContext is the most that the model is good for, or zero if that is unknown or a knob stretches it.
// It also refuses code that a config names, which older versions of mlx-lm would run unasked.
func (e *Engine) declaredContext(s *engine.Session) (int, error) {
	declared, err := safetensors.ReadConfig(s.Files)
	if err != nil {
		return 0, err
	}
	if _, hasCode := declared["model_file"]; hasCode && e.name == mlx && !e.trusts(s.Checkpoint) {
		return 0, evidence.Problemf(evidence.CauseUnsupported, messageOwnCode).Then(nextOwnCode)
	}
	if stretches(e.cfg.KnobsFor(s.Checkpoint)) {
		return 0, nil
	}
	return int(declared.ContextLength()), nil
}

func stretches(knobs config.Knobs) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(knobs)), func(name string) bool {
		return strings.HasPrefix(name, "hf-overrides") || strings.HasPrefix(name, "rope-") ||
			name == "max-position-embeddings"
	})
}

// sequences cuts the corpus for a reference. A candidate takes the reference's tokens.
func (e *Engine) sequences(
	ctx context.Context, sh *shim, pass *kl.Pass, request kl.Request, asked engine.ScoreRequest, text []byte,
) (_ []dump.Sequence, corpusTokens int, _ error) {
	open := sync.OnceValues(func() (*tokenizer, error) {
		t, err := sh.openTokenizer(ctx, sh.Path(checkpointDir), false)
		if t == nil && err == nil {
			err = errBadTokenizer
		}
		return t, err
	})
	if !request.Reference {
		return pass.Index().Sequences, 0, pass.CheckCutting(func(phrase string) ([]int32, error) {
			t, err := open()
			if err != nil {
				return nil, err
			}
			return t.cut(ctx, phrase, false, false)
		})
	}
	t, err := open()
	if err != nil {
		return nil, 0, err
	}
	if request.Chat {
		compose, err := scoring.ComposerOf(asked, text, request, sh)
		if err != nil {
			return nil, 0, err
		}
		var cutter scoring.Tokenizer = t
		if request.Needles {
			cutter = &forNeedles{tokenizer: t}
		}
		sequences, err := compose(ctx, cutter, request.Context)
		return sequences, kl.CountTokens(sequences), err
	}
	bos, wanted, bosErr := t.bos(ctx)
	tokens, err := t.cut(ctx, strings.TrimSuffix(string(text), "\n"), false, false)
	if err := cmp.Or(bosErr, err); err != nil {
		return nil, 0, err
	}
	if wanted {
		tokens = slices.Insert(tokens, 0, bos)
	}
	return request.CutText(tokens, bos, wanted)
}
