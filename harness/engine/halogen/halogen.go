package halogen

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/model"
)

// Definition is this engine's entry in the list of engines.
var Definition = engine.Definition{
	Name: "halogen", Formats: []model.Format{model.HGN, model.GGUF}, ScoreSettings: ScoreSettings{}, New: newEngine,
}

// The variables that census reads or sets.
const (
	envCheckpoint = "HALOGEN_CHECKPOINT"
	envTable      = "HALOGEN_NGRAM_TABLE"
	envTokenizer  = "HALOGEN_TOKENIZER"
	envOverlay    = "HALOGEN_CK_OVERLAY"
	envHead       = "HALOGEN_MTP_HEAD"
	envContext    = "HALOGEN_CTX"
	envYarn       = "HALOGEN_ROPE_YARN"
	envAPIPort    = "HALOGEN_API_PORT"
	envAPIKey     = "HALOGEN_API_KEY"
	envEnginePort = "HALOGEN_PORT"
)

// nativeContext is the model's context length without YaRN, and the image's default for it and for --seq.
const nativeContext = 262144

// refusedKnobs says what to do instead of setting each.
var refusedKnobs = map[string]string{
	envCheckpoint:          "census sets this from each checkpoint's `path`; remove it",
	envTable:               "census sets this; name the file in a checkpoint's `ngram_table`",
	envTokenizer:           "census sets this; name the folder in a checkpoint's `tokenizer`",
	"HALOGEN_DOWNLOAD":     "the checkpoint's folder is mounted read-only; download the files first and remove this",
	"HALOGEN_API_KEY_FILE": "census could not read that file to reach the server; set HALOGEN_API_KEY: ${YOUR_VARIABLE}",
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

type halogen struct{ cfg *config.Config }

func newEngine(cfg *config.Config) engine.Engine {
	if cfg.URL != "" {
		cfg.Problemf("url",
			"halogen's tools run in its image; give `image`, or use `engine: openai` for a running server")
	}
	if cfg.Has("server") {
		cfg.Problemf("server", "only `engine: openai` takes this; set halogen's port and key under `knobs`")
	}
	if cfg.GPU == config.CUDA || cfg.GPU == config.Vulkan || cfg.GPU == config.Metal {
		cfg.Problemf("gpu", "halogen has no %s back end; write rocm", cfg.GPU)
	}
	checkKnobs(cfg, "knobs.", cfg.Knobs, cfg.Knobs)
	for _, checkpoint := range cfg.Checkpoints {
		setting := "checkpoints." + checkpoint.Name
		if checkpoint.Model != "" {
			cfg.Problemf(setting+".model",
				"halogen loads a file; give `path`, and HALOGEN_MODEL_ID under `knobs` to name it")
		}
		checkKnobs(cfg, setting+".knobs.", checkpoint.Knobs, cfg.KnobsFor(checkpoint))
	}
	return halogen{cfg}
}

// checkKnobs checks one layer of knobs, given all that apply together with it.
func checkKnobs(cfg *config.Config, prefix string, layer, all config.Knobs) {
	for _, name := range slices.Sorted(maps.Keys(layer)) {
		setting, value, upper := prefix+name, layer[name], strings.ToUpper(name)
		number, notNumber := strconv.Atoi(value)
		switch {
		case !variableName.MatchString(name):
			cfg.Problemf(setting, "halogen's knobs are environment variables, such as HALOGEN_CTX; remove this one")
		case name != upper && strings.HasPrefix(upper, "HALOGEN_"):
			cfg.Problemf(setting, "halogen would ignore this spelling; write %s", upper)
		case refusedKnobs[name] != "":
			cfg.Problemf(setting, "%s", refusedKnobs[name])
		case (name == envContext || name == envAPIPort) && (notNumber != nil || number <= 0):
			cfg.Problemf(setting, "halogen gets knobs as typed; write a positive number in plain digits")
		case name == envContext && number > nativeContext && all[envYarn] == "":
			cfg.Problemf(setting, "a context past %d needs %s (2 for 524288, 4 for 1048576); set it too",
				nativeContext, envYarn)
		case name == envAPIPort && (number > 65535 || number == knobNumber(all, envEnginePort, enginePort)):
			cfg.Problemf(setting, "give a port up to 65535 that is not the engine's own")
		case name == envHead && !inModels(value),
			name == envOverlay && !inModels(value) && !slices.Contains([]string{"none", "0", ""}, value):
			cfg.Problemf(setting, "put the file in the checkpoint's folder and write %s/NAME, as the container sees it",
				modelsDir)
		}
	}
}

func knobNumber(knobs config.Knobs, name string, unset int) int {
	if number, err := strconv.Atoi(knobs[name]); err == nil {
		return number
	}
	return unset
}

// refuseChat reports the corpora that halogen would score as raw JSON.
func (h halogen) refuseChat() {
	for _, text := range h.cfg.Corpora {
		if text.Chat() {
			h.cfg.Problemf("corpus."+text.Name,
				"halogen scores plain text only; conversations need `engine: llama.cpp`")
		}
	}
}
