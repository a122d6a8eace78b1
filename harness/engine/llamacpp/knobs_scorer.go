package llamacpp

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
)

// The knobs that the built-in scorer sets by finding their fields, and must then see in the library's log.
const (
	knobCacheK    = "cache-type-k"
	knobCacheV    = "cache-type-v"
	knobFlash     = "flash-attn"
	knobOverride  = "override-tensor"
	knobCPUMoE    = "cpu-moe"
	knobCPULayers = "n-cpu-moe"
)

// builtInKnobs are all that the built-in scorer can set without knowing libllama's structs.
var builtInKnobs = []string{
	knobGPULayers, knobBatch, knobMicroBatch, knobThreads, knobBatchThreads,
	knobCacheK, knobCacheV, knobFlash, knobOverride, knobCPUMoE, knobCPULayers,
}

// expertTensors matches the tensors that llama.cpp's --cpu-moe moves.
const expertTensors = `\.ffn_(up|down|gate|gate_up)_(ch|)exps`

// switches are the spellings of flash-attn, in a knob and in the log, other than auto.
var switches = map[string]bool{
	"": true, "true": true, "on": true, "enabled": true, "1": true, "off": false, "disabled": false, "0": false,
}

// checkBuiltInKnobs reports the knobs that the built-in scorer would have to drop. instead is the way round that.
func (e *Engine) checkBuiltInKnobs(instead string) {
	for setting, k := range e.everyKnob {
		if slices.Contains(serverOnly, k.name) || config.IsVariable(k.name) {
			continue
		}
		if !slices.Contains(builtInKnobs, k.name) {
			e.cfg.Problemf(setting, "the built-in scorer cannot set this (%s); for any other flag, %s",
				config.Suggest(k.name, builtInKnobs), instead)
		} else if err := k.addTo(new(libllama.Options)); errors.Is(err, errNotCPU) {
			e.cfg.Problemf(setting, "%v; for another device, %s", err, instead)
		} else if err != nil {
			e.cfg.Problemf(setting, "%v", err)
		}
	}
}

var errNotCPU = errors.New("the built-in scorer moves tensors only to the CPU, as in `ffn_up=CPU`")

// addTo leaves the options alone for a knob that is none of them.
func (k knob) addTo(options *libllama.Options) error {
	switch k.name {
	case knobCacheK, knobCacheV:
		if _, known := libllama.CacheTypes[k.value]; !known {
			return fmt.Errorf("unknown type %q (%s)", k.value,
				config.Suggest(k.value, slices.Sorted(maps.Keys(libllama.CacheTypes))))
		}
		if k.name == knobCacheK {
			options.CacheK = k.value
		} else {
			options.CacheV = k.value
		}
	case knobFlash:
		if on, known := switches[strings.ToLower(k.value)]; known {
			options.FlashAttention = &on
		} else if k.value != "auto" {
			return errors.New("write on, off or auto")
		}
	case knobOverride, knobCPUMoE, knobCPULayers:
		patterns, err := k.tensorPatterns()
		options.OnCPU = append(options.OnCPU, patterns...)
		return err
	}
	return nil
}

// tensorPatterns gives the regular expressions for the tensors that the knob keeps on the CPU.
func (k knob) tensorPatterns() (patterns []string, err error) {
	switch k.name {
	case knobCPUMoE:
		if k.value != "" && !strings.EqualFold(k.value, "true") {
			return nil, errors.New("write `true`, or give a number of layers as n-cpu-moe")
		}
		return []string{expertTensors}, nil
	case knobCPULayers:
		count, err := strconv.Atoi(k.value)
		if err != nil || count < 0 || count > allLayers {
			return nil, fmt.Errorf("write a number of layers from 0 to %d", allLayers)
		}
		if count == 0 {
			return nil, nil
		}
		layers := make([]string, count)
		for i := range layers {
			layers[i] = strconv.Itoa(i)
		}
		return []string{`blk\.(` + strings.Join(layers, "|") + ")" + expertTensors}, nil
	case knobOverride:
		for entry := range strings.SplitSeq(k.value, ",") {
			pattern, device, _ := strings.Cut(entry, "=")
			if device != "CPU" {
				return nil, errNotCPU
			}
			// C++ also has lookahead and back references, which Go cannot check.
			_, err := regexp.Compile(pattern)
			bad, isBad := errors.AsType[*syntax.Error](err)
			if isBad && bad.Code != syntax.ErrInvalidPerlOp && bad.Code != syntax.ErrInvalidEscape {
				return nil, fmt.Errorf("%q is no regular expression: %s", pattern, bad.Code)
			}
			patterns = append(patterns, pattern)
		}
	}
	return patterns, nil
}

// optionsOf takes knobs that have been checked.
func optionsOf(knobs config.Knobs) (options libllama.Options) {
	for _, name := range slices.Sorted(maps.Keys(knobs)) {
		_ = knob{name, knobs[name]}.addTo(&options)
	}
	return options
}

// confirm refuses a load whose log does not show that each knob took effect, since a field may have moved in a new
// build.
func (l *loadLog) confirm(knobs config.Knobs) error {
	facts, options := l.effective(), optionsOf(knobs)
	unseen := func(name, next string) error {
		return evidence.Problemf(evidence.CauseUnsupported,
			"llama.cpp's log does not show that %s: %s took effect", name, knobs[name]).
			Then("%s; otherwise try stages.ppl.scorer: llama-perplexity", next)
	}
	cacheK, cacheV, _ := strings.Cut(facts["kv_cache"], "/")
	const noCache = "remove the knob if the model is recurrent, and so has no KV cache"
	if options.CacheK != "" && cacheK != options.CacheK {
		return unseen(knobCacheK, noCache)
	}
	if options.CacheV != "" && cacheV != options.CacheV {
		return unseen(knobCacheV, noCache)
	}
	if wanted := options.FlashAttention; wanted != nil {
		if on, known := switches[facts["flash_attn"]]; !known || facts["flash_attn"] == "" || on != *wanted {
			return unseen(knobFlash, "remove the knob if this architecture cannot use flash attention")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(knobs)) {
		patterns, _ := knob{name, knobs[name]}.tensorPatterns()
		if slices.ContainsFunc(patterns, func(pattern string) bool { return !l.hasMoved(pattern) }) {
			return unseen(name, "remove the knob if the checkpoint has no such tensors")
		}
	}
	return nil
}

// hasMoved reports whether the library moved a tensor that the pattern matches, or any if Go cannot read the pattern.
func (l *loadLog) hasMoved(pattern string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	compiled, err := regexp.Compile(pattern)
	return slices.ContainsFunc(l.moved, func(tensor string) bool { return err != nil || compiled.MatchString(tensor) })
}
