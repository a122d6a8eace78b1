// Package scoring is what the engines that feed package kl have in common: their settings under stages.ppl,
// and the way from a chat corpus to sequences of tokens.
package scoring

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/source/corpus"
)

// The values of stages.ppl.score and stages.ppl.scorer, defaults first.
const (
	SecondHalf, All = "second-half", "all"
	BuiltIn, Tool   = "built-in", "llama-perplexity"
)

const (
	// DefaultSeq is llama-perplexity's.
	DefaultSeq = 512
	// MinSeq leaves a second half with something to score.
	MinSeq = 4
)

// Settings is these engines' part of stages.ppl.
type Settings struct {
	Seq     config.Count `yaml:"seq"`
	Windows config.Count `yaml:"windows"`
	Score   string       `yaml:"score" jsonschema:"enum=second-half,enum=all"`
	Scorer  string       `yaml:"scorer" jsonschema:"enum=built-in,enum=llama-perplexity"`
}

// ReadSettings fills in the defaults, and reports mistakes with cfg.Problemf.
func ReadSettings(cfg *config.Config, read func(settings any)) Settings {
	settings := Settings{Seq: DefaultSeq}
	read(&settings)
	choose(cfg, "stages.ppl.score", &settings.Score, SecondHalf, All)
	choose(cfg, "stages.ppl.scorer", &settings.Scorer, BuiltIn, Tool)
	if settings.Seq < MinSeq {
		cfg.Problemf("stages.ppl.seq", "a window needs at least %d tokens; %d is usual", MinSeq, DefaultSeq)
	}
	return settings
}

// choose fills in the first of the known values as the default.
func choose(cfg *config.Config, setting string, value *string, known ...string) {
	typed := cmp.Or(*value, known[0])
	*value = strings.ToLower(typed)
	if !slices.Contains(known, *value) {
		cfg.Problemf(setting, "unknown value %q (%s)", typed, config.Suggest(typed, known))
	}
}

// Pass is an engine's own part of a pass. The text is empty for a candidate of a packed reference.
type Pass func(ctx context.Context, s *engine.Session, request engine.ScoreRequest, text []byte) (kl.Score, error)

// Plan gives every such engine the same protocol, so that their rows can share a table.
func (s Settings) Plan(pass Pass) engine.ScorePlan {
	protocol := evidence.Fields{
		"seq":            strconv.Itoa(int(s.Seq)),
		"score":          s.Score,
		"windows":        "all",
		"scorer":         s.Scorer,
		"scorer_version": kl.Version,
	}
	if s.Windows > 0 {
		protocol["windows"] = strconv.Itoa(int(s.Windows))
	}
	score := func(ctx context.Context, session *engine.Session, request engine.ScoreRequest) (_ kl.Score, err error) {
		var text corpus.Text
		if request.Corpus.Path != "" {
			if text, err = corpus.Read(string(request.Corpus.Path)); err != nil {
				return kl.Score{}, err
			}
		}
		if request.Reference && !request.Corpus.Chat() {
			s.noteLargeCorpus(session, len(text.Content))
		}
		score, err := pass(ctx, session, request, text.Content)
		if err != nil {
			return kl.Score{}, err
		}
		score.Scoring.Text = text.Notes.With(score.Scoring.Text)
		if held := score.Scoring.Sequences; request.Reference && held < int(s.Windows) {
			session.Noticef("stages.ppl.windows asks for %d, but the corpus holds %d; all of them were scored",
				s.Windows, held)
		}
		return score, nil
	}
	return engine.ScorePlan{Protocol: protocol, MaxPositions: int64(s.Windows) * int64(s.Seq) / 2, Score: score}
}

// noteLargeCorpus explains a wait that `windows` does not shorten. A window's place depends on the count of all tokens.
func (s Settings) noteLargeCorpus(session *engine.Session, corpusBytes int) {
	const noticeable, ampleBytesPerToken = 16 << 20, 16
	enough := max(int64(s.Windows)*int64(s.Seq)*ampleBytesPerToken, 1<<20)
	if s.Windows > 0 && int64(corpusBytes) > max(noticeable, 2*enough) {
		session.Noticef("all %s of the corpus are tokenised to place the windows; %s of it would fill them far sooner",
			display.Bytes(int64(corpusBytes)), display.Bytes(enough))
	}
}

// PlanSequences is Plan for an engine.SequenceScorer, to which nothing under stages.ppl applies.
func PlanSequences(pass Pass) engine.ScorePlan {
	plan := Settings{}.Plan(pass)
	plan.Protocol = evidence.Fields{"scorer_version": kl.Version}
	return plan
}

// Request leaves the model's context for the engine to fill in.
func (s Settings) Request(request engine.ScoreRequest) kl.Request {
	return kl.Request{
		Dump: request.Dump, Reference: request.Reference, StopOn: request.StopOn,
		Chat: request.Corpus.Chat() || request.Compose != nil, Needles: request.Compose != nil,
		Seq: int(s.Seq), Windows: int(s.Windows), All: s.Score == All, Worst: request.Worst,
	}
}
