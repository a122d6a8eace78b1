// Package stages lists what census can measure, and the engines that it can ask.
package stages

import (
	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/halogen"
	"census/harness/engine/llamacpp"
	"census/harness/engine/openai"
	"census/harness/engine/python"
	"census/harness/evidence/store"
	"census/harness/runtime"
	"census/harness/runtime/host"
	"census/harness/runtime/podman"
	"census/harness/stage"
	"census/stages/api"
	"census/stages/explain"
	"census/stages/niah"
	"census/stages/ppl"
	"census/stages/probe"
	"census/stages/replies"
	"census/stages/settings"
	"census/stages/speed"
	"census/stages/verify"
)

// Catalog has the stages in the order that they run.
var Catalog = stage.Catalog{
	Stages: []stage.Stage{
		verify.Stage,
		settings.Stage,
		ppl.Stage,
		explain.Stage,
		niah.Stage,
		replies.Stage,
		probe.Stage,
		speed.Stage,
		api.Stage,
	},
	Engines: []engine.Definition{
		halogen.Definition,
		llamacpp.Definition,
		python.Transformers,
		python.VLLM,
		python.MLX,
		openai.Definition,
	},
	NewRuntimes: func(cache store.Cache) runtime.Set {
		return runtime.Set{config.Podman: new(podman.Client), config.Host: host.New(cache)}
	},
}
