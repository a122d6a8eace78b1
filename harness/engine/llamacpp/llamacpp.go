package llamacpp

import (
	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/scoring"
	"census/harness/model"
	"census/harness/model/gguf"
)

// Definition is this engine's entry in the list of engines.
var Definition = engine.Definition{
	Name: "llama.cpp", Formats: []model.Format{model.GGUF}, Mixes: true, ScoreSettings: scoring.Settings{},
	New: func(cfg *config.Config) engine.Engine { return New(cfg) },
}

// Engine verifies, scores and serves GGUF checkpoints.
type Engine struct {
	cfg      *config.Config
	verifier gguf.Verifier
}

// New reports with cfg.Problemf every setting that llama.cpp has no use for.
func New(cfg *config.Config) *Engine {
	e := &Engine{cfg: cfg}
	if cfg.URL != "" {
		cfg.Problemf("url", "engine llama.cpp starts an image; for a running server, write `engine: openai`")
	}
	if cfg.Has("server") {
		cfg.Problemf("server", "census starts llama-server itself; give its flags as knobs")
	}
	for _, checkpoint := range cfg.Checkpoints {
		for name, value := range map[string]config.Path{
			"model": config.Path(checkpoint.Model), "ngram_table": checkpoint.NgramTable,
			"tokenizer": checkpoint.Tokenizer,
		} {
			if value != "" {
				cfg.Problemf("checkpoints."+checkpoint.Name+"."+name,
					"llama.cpp reads only the GGUF at `path`; remove this")
			}
		}
	}
	for setting, k := range e.everyKnob {
		if problem := k.problem(); problem != "" {
			cfg.Problemf(setting, "%s", problem)
		}
	}
	return e
}
