package python

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
)

// The knobs that census itself reads.
const (
	knobTrust = "trust-remote-code"
	// knobBatch is the most tokens in one forward pass. vLLM has a name of its own for it.
	knobBatch, knobVLLMBatch = "batch-size", "max-num-batched-tokens"
)

var flagName = regexp.MustCompile(`^[a-z][a-z0-9.-]*$`)

// reserved are the knobs that census sets, or that would undo what it sets.
var reserved = []struct{ names, reason string }{
	{
		"model tokenizer served-model-name hf-config-path gguf-file config",
		"census gives the model; name its folder under `checkpoints`",
	},
	{"max-model-len", "census sizes the context from stages.ppl.seq and stages.niah.depths; set those"},
	{
		"host port uds api-key worker-extension-cls skip-tokenizer-init use-safetensors weights-only",
		"census decides this itself; remove it",
	},
	{
		"speculative-config pipeline-parallel-size data-parallel-size",
		"census cannot take rows of logits under this; remove it",
	},
	{"HF_HUB_OFFLINE TRANSFORMERS_OFFLINE CENSUS_SOCKET", "the engine runs without a network; remove this"},
}

// serverOnly are vLLM's knobs that shape requests and replies, or that a scorer must set otherwise.
var serverOnly = strings.Fields(
	`chat-template chat-template-content-format default-chat-template-kwargs enable-auto-tool-choice
	reasoning-parser reasoning-parser-plugin reasoning-config
	tool-call-parser enable-prompt-tokens-details enable-prefix-caching no-enable-prefix-caching enforce-eager no-enforce-eager`,
)

func (e *Engine) checkKnobs(prefix string, knobs config.Knobs) {
	for _, name := range slices.Sorted(maps.Keys(knobs)) {
		if problem := e.knobProblem(name, knobs[name]); problem != "" {
			e.cfg.Problemf(prefix+name, "%s", problem)
		}
	}
}

func (e *Engine) knobProblem(name, value string) string {
	for _, group := range reserved {
		if slices.Contains(strings.Fields(group.names), name) {
			return group.reason
		}
	}
	mlxKnobs := []string{"dtype", knobBatch, knobTrust}
	number, err := strconv.Atoi(value)
	switch {
	case config.IsVariable(name):
	case !flagName.MatchString(name):
		return "a knob is a VARIABLE in capitals, or an option in lower case with dashes, such as dtype or trust-remote-code"
	case name == "n-gpu-layers":
		return fmt.Sprintf("this is llama.cpp's; %s has none", e.name)
	case name == e.batchKnob() && (err != nil || number < 1):
		return "write a whole number of tokens above 0"
	case (name == knobTrust || e.name == vllm) && strings.EqualFold(value, "false"):
		return "`false` is no flag; remove the knob, or set its no- form to `true`"
	case name == knobTrust && !strings.EqualFold(value, "true"):
		return "write `true` to let the checkpoint's own code run, or remove this"
	case e.name == mlx && !slices.Contains(mlxKnobs, name):
		return fmt.Sprintf("mlx has no such option (%s)", config.Suggest(name, mlxKnobs))
	}
	return ""
}

func (e *Engine) batchKnob() string {
	if e.name == vllm {
		return knobVLLMBatch
	}
	return knobBatch
}

func (e *Engine) trusts(checkpoint config.Checkpoint) bool {
	return strings.EqualFold(e.cfg.KnobsFor(checkpoint)[knobTrust], "true")
}

// knobs gives a checkpoint's variables apart from its options.
func (e *Engine) knobs(checkpoint config.Checkpoint) (variables map[string]string, options config.Knobs) {
	variables, options = map[string]string{}, config.Knobs{}
	for name, value := range e.cfg.KnobsFor(checkpoint) {
		if config.IsVariable(name) {
			variables[name] = value
		} else {
			options[name] = value
		}
	}
	return variables, options
}

// keywords spells options as Python's keyword arguments. A value that is JSON is passed as what it means.
func keywords(options config.Knobs) map[string]any {
	arguments := map[string]any{}
	for name, text := range options {
		var value any = text
		if json.Valid([]byte(text)) {
			value = json.RawMessage(text)
		} else if strings.EqualFold(text, "true") || strings.EqualFold(text, "false") {
			value = strings.EqualFold(text, "true")
		}
		arguments[strings.ReplaceAll(name, "-", "_")] = value
	}
	return arguments
}
