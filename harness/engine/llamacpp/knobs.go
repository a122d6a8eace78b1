package llamacpp

import (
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
	knobGPULayers    = "n-gpu-layers"
	knobBatch        = "batch-size"
	knobMicroBatch   = "ubatch-size"
	knobThreads      = "threads"
	knobBatchThreads = "threads-batch"
)

// allLayers is more than any model has. Older builds know neither "all" nor -1.
const allLayers = 999

// longNames keeps to one spelling a flag, since a knob's name is part of a result's identity.
var longNames = map[string]string{
	"ngl": knobGPULayers, "gpu-layers": knobGPULayers, "b": knobBatch, "ub": knobMicroBatch, "t": knobThreads,
	"tb": knobBatchThreads, "fa": "flash-attn", "ctk": "cache-type-k", "ctv": "cache-type-v", "ot": "override-tensor",
	"cmoe": "cpu-moe", "ncmoe": "n-cpu-moe", "sm": "split-mode", "ts": "tensor-split", "mg": "main-gpu",
	"dev":  "device",
	"nkvo": "no-kv-offload", "kvu": "kv-unified", "dio": "direct-io", "c": "ctx-size", "m": "model", "np": "parallel",
	"f": "file", "lv": "verbosity", "v": "verbose", "hf": "hf-repo", "md": "model-draft",
}

// reserved are the flags that census sets, or that would undo what it sets.
var reserved = []struct{ names, reason string }{
	{"model model-url hf-repo hf-file docker-repo alias", "census gives the model; name it under `checkpoints`"},
	{"ctx-size", "census sizes the context from stages.ppl.seq and stages.niah.depths; set those"},
	{"chunks ppl-stride ppl-output-type", "census cuts the corpus; set stages.ppl.windows and stages.ppl.seq"},
	{"file binary-file prompt", "census gives the text; name it as `corpus`"},
	{
		"kl-divergence kl-divergence-base save-all-logits hellaswag winogrande multiple-choice " +
			"host port parallel api-key api-prefix embedding embeddings help version",
		"census decides this itself; remove it",
	},
	{"fit fit-target fit-ctx", "fitting makes the numbers depend on free memory; set n-gpu-layers instead"},
	{
		"verbose verbosity log-verbosity log-disable log-file",
		"census reads the log and stores it with each result; remove it",
	},
	{
		"lora lora-scaled control-vector control-vector-scaled mmproj model-draft chat-template-file grammar-file rpc",
		"the container sees the checkpoint and nothing else; merge it into the GGUF, or remove it",
	},
}

// serverOnly are the knobs that shape requests and replies, which a scorer has none of.
var serverOnly = strings.Fields(`jinja no-jinja chat-template chat-template-kwargs reasoning reasoning-format
	reasoning-budget cache-ram cache-reuse ctx-checkpoints context-shift no-context-shift pooling threads-http timeout`)

var flagName = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)

type knob struct{ name, value string }

// everyKnob yields the shared knobs and each checkpoint's own, with the place of each in the config.
func (e *Engine) everyKnob(yield func(setting string, k knob) bool) {
	sets := map[string]config.Knobs{"knobs.": e.cfg.Knobs}
	for _, checkpoint := range e.cfg.Checkpoints {
		sets["checkpoints."+checkpoint.Name+".knobs."] = checkpoint.Knobs
	}
	for _, prefix := range slices.Sorted(maps.Keys(sets)) {
		for _, name := range slices.Sorted(maps.Keys(sets[prefix])) {
			if !yield(prefix+name, knob{name, sets[prefix][name]}) {
				return
			}
		}
	}
}

// problem says why the knob cannot be passed on, or is empty.
func (k knob) problem() string {
	name := strings.ReplaceAll(strings.ToLower(strings.TrimLeft(k.name, "-")), "_", "-")
	if config.IsVariable(k.name) && !isKnownFlag(name) {
		return variableProblem(k.name)
	}
	if long, short := longNames[name]; short {
		name = long
	}
	for _, group := range reserved {
		if slices.Contains(strings.Fields(group.names), name) {
			return group.reason
		}
	}
	number, err := strconv.ParseInt(k.value, 10, 32)
	switch {
	case !flagName.MatchString(name):
		return "a knob is one of llama.cpp's long flags without its dashes, such as batch-size, " +
			"or a VARIABLE in capitals"
	case name != k.name:
		return fmt.Sprintf("write the long flag without its dashes: %q", name)
	case name == knobGPULayers && k.value != "all" && (err != nil || number < 0):
		return "write a number of layers, or `all`"
	case slices.Contains([]string{knobBatch, knobMicroBatch, knobThreads, knobBatchThreads}, name) &&
		(err != nil || number < 1):
		return "write a whole number above 0"
	case strings.EqualFold(k.value, "false"):
		return "`false` is no flag; remove the knob, write `off` if the flag takes that, or set its no- form to `true`"
	}
	return ""
}

// isKnownFlag catches a flag that was written in capitals, which as a variable would have no effect.
func isKnownFlag(name string) bool {
	known := slices.Concat(slices.Collect(maps.Keys(longNames)), slices.Collect(maps.Values(longNames)), serverOnly)
	for _, group := range reserved {
		known = append(known, strings.Fields(group.names)...)
	}
	return slices.Contains(known, name)
}

func variableProblem(name string) string {
	switch {
	case strings.HasPrefix(name, "LLAMA_ARG_"):
		return "this stands for a flag, and the built-in scorer would not see it; " +
			"write the long flag without its dashes"
	case name == "PATH" || name == "LD_LIBRARY_PATH":
		return "census sets this, so that the llama.cpp which runs is the one it identified; remove it"
	}
	return ""
}

// knobs is the checkpoint's knob set. With a GPU, every layer is offloaded unless it says otherwise.
func (e *Engine) knobs(checkpoint config.Checkpoint) config.Knobs {
	knobs := e.cfg.KnobsFor(checkpoint)
	if layers, set := knobs[knobGPULayers]; layers == "all" || !set && e.cfg.GPU != config.NoGPU {
		knobs[knobGPULayers] = strconv.Itoa(allLayers)
	}
	return knobs
}
