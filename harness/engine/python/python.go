package python

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/safetensors"
	"census/harness/runtime"
)

// The engines' names in a config.
const (
	transformers = "transformers"
	vllm         = "vllm"
	mlx          = "mlx"
)

// These engines' entries in the list of engines.
var (
	Transformers = define(transformers, func(e *Engine) engine.Engine { return e })
	VLLM         = define(vllm, func(e *Engine) engine.Engine { return Server{e} })
	MLX          = define(mlx, func(e *Engine) engine.Engine { return e })
)

// packages are the names under which pip installs the engines.
var packages = map[string]string{transformers: "transformers", vllm: "vllm", mlx: "mlx-lm"}

var loaders = map[string]safetensors.Loader{
	transformers: safetensors.SingleFirst,
	vllm:         safetensors.ByIndex,
	mlx:          safetensors.ByName,
}

func define(name string, wrap func(*Engine) engine.Engine) engine.Definition {
	return engine.Definition{
		Name: name, Formats: []model.Format{model.Safetensors}, Mixes: true, ScoreSettings: scoring.Settings{},
		New: func(cfg *config.Config) engine.Engine { return wrap(newEngine(name, cfg)) },
	}
}

// Engine verifies and scores folders of safetensors.
type Engine struct {
	name     string
	cfg      *config.Config
	verifier *safetensors.Verifier
}

// newEngine reports with cfg.Problemf every setting that the engine has no use for.
func newEngine(name string, cfg *config.Config) *Engine {
	e := &Engine{name, cfg, safetensors.NewVerifier()}
	for _, setting := range []string{"url", "server"} {
		if cfg.Has(setting) {
			cfg.Problemf(setting, "census starts %s itself; for a server of your own, write `engine: openai`", name)
		}
	}
	if e.device() == "" {
		cfg.Problemf("gpu", "engine %s has no back end for %s", name, cfg.GPU)
	}
	e.checkKnobs("knobs.", cfg.Knobs)
	for _, checkpoint := range cfg.Checkpoints {
		prefix := "checkpoints." + checkpoint.Name + "."
		e.checkKnobs(prefix+"knobs.", checkpoint.Knobs)
		for setting, value := range map[string]string{
			"model": checkpoint.Model, "ngram_table": string(checkpoint.NgramTable),
			"tokenizer": string(checkpoint.Tokenizer),
		} {
			if value != "" {
				cfg.Problemf(prefix+setting, "%s reads only the folder at `path`; remove this", name)
			}
		}
	}
	return e
}

// device is the engine's word for the config's GPU, or "" if it cannot use that.
func (e *Engine) device() string {
	devices := map[config.GPU]string{config.NoGPU: "cpu", config.CUDA: "cuda", config.ROCm: "cuda"}
	switch e.name {
	case transformers:
		devices[config.Metal] = "mps"
	case mlx:
		devices = map[config.GPU]string{config.NoGPU: "cpu", config.CUDA: "gpu", config.Metal: "gpu"}
	}
	return devices[e.cfg.GPU]
}

// Files implements engine.Engine. A checkpoint's own code is left out, and so never mounted, unless a knob asks for it.
func (e *Engine) Files(checkpoint config.Checkpoint) ([]model.File, error) {
	files, err := safetensors.FilesFor(string(checkpoint.Path), loaders[e.name])
	if e.trusts(checkpoint) {
		return files, err
	}
	isCode := func(file model.File) bool { return strings.EqualFold(path.Ext(file.Name), ".py") }
	return slices.DeleteFunc(files, isCode), err
}

// VerifyProtocol implements engine.Verifier.
func (e *Engine) VerifyProtocol() (protocol evidence.Fields, inImage bool) {
	return evidence.Fields{"verifier": safetensors.VerifierName}, false
}

// Scan implements engine.Scanner.
func (e *Engine) Scan(file model.File) io.WriteCloser { return e.verifier.Scan(file) }

// Verify implements engine.Verifier.
func (e *Engine) Verify(ctx context.Context, s *engine.Session) (model.Verification, error) {
	return e.verifier.Verify(ctx, s.Files, s.Progress)
}

const interpreter = "python3"

// Programs implements engine.Native. The runtime adds the version of each package that this Python can import.
func (e *Engine) Programs(searched []string) ([]string, error) {
	program, found := runtime.Find(searched, interpreter)
	if !found {
		return nil, evidence.Problemf(evidence.CauseMissingImage, "engine %s needs %s, and there is none in %s",
			e.name, interpreter, strings.Join(searched, ":")).
			Then("give as `programs` the bin folder of a Python environment that has %s", packages[e.name])
	}
	return []string{program}, nil
}
