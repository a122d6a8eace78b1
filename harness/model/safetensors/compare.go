package safetensors

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
)

// These lists name the keys that need not be a fault. Any other key of the config is one, whatever the architecture.
var (
	// harmlessKeys are names, quantisation records, and what only training or padding uses.
	harmlessKeys = regexp.MustCompile(
		`^(generation_)?config\.(_|transformers|quantization|compression_config|(torch_)?dtype$|use_cache$|` +
			`(pad|bos)_token_id$|vocab_size$|initializer_range$|\w*drop(out)?$|output_|return_dict|id2label|label2id|pretraining_tp$|unsloth)|` +
			`^tokenizer\.(version|padding|truncation)$|\.(pad_token|padding_side|model_max_length|is_local|local_files_only)$`,
	)
	// notableKeys change defaults, other modalities or how the weights are found, and no prediction that KL would miss.
	notableKeys = regexp.MustCompile(
		`^generation_config\.|^config\.(architectures$|auto_map|tie_word_embeddings$|(vision|audio)_config|num_nextn)`)
	// promptKeys act only on the tokens of a prompt and on where a turn ends, which an engine can show.
	promptKeys = regexp.MustCompile(
		`^(tokenizer|tokenizer_config|special_tokens_map)\.|^(generation_)?config\.eos_token_id$`)
)

// CompareSettings lists, in order of key, where a candidate's files depart from the reference's as they are written.
// A difference whose question is gguf.IsRead may be only a default that is written out; see CompareConfigs.
func CompareSettings(reference, candidate Settings) (differences []gguf.Difference) {
	for _, key := range keysOf(reference, candidate) {
		if sameJSON(reference[key], candidate[key]) {
			continue
		}
		difference := gguf.Difference{Difference: describe(key, reference[key], candidate[key])}
		difference.Severity = evidence.Harmless
		switch {
		case key == keyTokenizerModel:
			differences = append(differences, compareTokenizerModels(reference, candidate)...)
			theirs, own := reference.modelOptions(), candidate.modelOptions()
			if bytes.Equal(theirs, own) {
				continue
			}
			difference = mayChangeTokens(describe(key, theirs, own))
		case harmlessKeys.MatchString(key):
		case promptKeys.MatchString(key):
			difference = mayChangeTokens(difference.Difference)
		case notableKeys.MatchString(key):
			difference.Severity = evidence.Notable
		default:
			difference.Severity, difference.Effect, difference.Question = evidence.Breaking, gguf.EffectArithmetic,
				gguf.IsRead
		}
		differences = append(differences, difference)
	}
	if sameJSON(reference[keyTokenizerModel], candidate[keyTokenizerModel]) &&
		!sameJSON(reference["tokenizer.added_tokens"], candidate["tokenizer.added_tokens"]) {
		differences = append(differences, compareTokenizerModels(reference, candidate)...)
	}
	return differences
}

func mayChangeTokens(difference evidence.Difference) gguf.Difference {
	difference.Severity, difference.Effect = evidence.Breaking, "may change the tokens of a prompt or where a turn ends"
	return gguf.Difference{Difference: difference, Question: gguf.ChangesTokens}
}

// modelOptions is the tokenizer's model without its defaults, and without the pieces and merges
// that are compared apart.
func (s Settings) modelOptions() json.RawMessage {
	var options map[string]any
	_ = json.Unmarshal(s[keyTokenizerModel], &options) // without a tokenizer there are none
	maps.DeleteFunc(options, func(name string, value any) bool {
		_, withoutScores := value.(map[string]any)
		return name == "merges" || name == "type" || name == "vocab" && withoutScores || value == nil ||
			value == false ||
			value == ""
	})
	return mustJSON(options)
}

func keysOf[M ~map[string]V, V any](a, b M) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

// sameJSON lets numbers and strings be spelled, and keys ordered, in any way.
func sameJSON(a, b json.RawMessage) bool {
	var x, y any
	return bytes.Equal(a, b) || json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// describe writes two values for people. Of long ones it gives the place where they differ.
func describe(key string, reference, candidate json.RawMessage) evidence.Difference {
	const short = 40
	spell := func(value, other json.RawMessage) string {
		var text, otherText string
		switch {
		case value == nil || string(value) == "null":
			return "unset"
		case json.Unmarshal(value, &text) == nil:
			_ = json.Unmarshal(other, &otherText) // anything else differs from the start
			return display.Excerpt(text, otherText)
		case len(value) > short:
			return display.Excerpt(string(value), string(other))
		}
		return string(value)
	}
	return evidence.Difference{Key: key, Reference: spell(reference, candidate), Candidate: spell(candidate, reference)}
}

// CompareConfigs weighs two configs to which the engine has added its defaults.
// A key that only one of them has is then one that the engine's class for the model does not know.
func CompareConfigs(reference, candidate Config) (differences []evidence.Difference) {
	for _, name := range keysOf(reference, candidate) {
		key, theirs, own := "config."+name, reference[name], candidate[name]
		if reflect.DeepEqual(theirs, own) || harmlessKeys.MatchString(key) || promptKeys.MatchString(key) ||
			notableKeys.MatchString(key) {
			continue
		}
		if name == "sliding_window_pattern" && reference["layer_types"] != nil && candidate["layer_types"] != nil {
			continue // which newer versions have turned into that list
		}
		difference := describe(key, mustJSON(theirs), mustJSON(own))
		difference.Severity, difference.Effect = evidence.Breaking, gguf.EffectArithmetic
		switch {
		case slices.Contains(contextKeys, name):
			difference.Severity, difference.Effect = model.WeighContext(int64(reference.Number(name)),
				int64(candidate.Number(name)))
		case (theirs == nil || own == nil) && !mattersAlone.MatchString(name):
			difference.Severity, difference.Effect = evidence.Notable, ""
		}
		differences = append(differences, difference)
	}
	return differences
}

// mattersAlone names the settings that are off where they are absent.
var mattersAlone = regexp.MustCompile(`rope|rotary|window|softcap|attention|attn|clip|scal|expert|multiplier`)

func compareTokenizerModels(reference, candidate Settings) (differences []gguf.Difference) {
	for _, difference := range compareSpellings("tokenizer.vocab", reference.spellings(), candidate.spellings()) {
		differences = append(differences, gguf.Difference{Difference: difference})
	}
	theirs, own := reference.merges(), candidate.merges()
	if !slices.Equal(theirs, own) {
		difference := describe("tokenizer.merges", mustJSON(theirs), mustJSON(own))
		difference.Severity, difference.Effect = evidence.Breaking, effectCutting
		differences = append(differences, gguf.Difference{Difference: difference})
	}
	return differences
}

const effectCutting, effectDropping = "changes how text is cut into tokens", "drops tokens"

// merges gives each as one string, which is how older versions of the tokenizers library write them.
func (s Settings) merges() (merges []string) {
	var stored struct{ Merges []any }
	_ = json.Unmarshal(s[keyTokenizerModel], &stored) // other kinds of model have none
	for _, merge := range stored.Merges {
		if pair, isPair := merge.([]any); isPair && len(pair) == 2 {
			merge = fmt.Sprint(pair[0], " ", pair[1])
		}
		merges = append(merges, fmt.Sprint(merge))
	}
	return merges
}

// compareSpellings gives at most one difference.
func compareSpellings(key string, reference, candidate []string) []evidence.Difference {
	count := func(spellings []string) int {
		return len(slices.DeleteFunc(slices.Clone(spellings), func(spelling string) bool { return spelling == "" }))
	}
	theirs, own := count(reference), count(candidate)
	difference := evidence.Difference{
		Key:       key,
		Reference: fmt.Sprintf("a list of %d", theirs),
		Candidate: fmt.Sprintf("a list of %d", own),
		Severity:  evidence.Breaking,
	}
	switch how := model.Respelled(reference, candidate); {
	case how != "":
		difference.Effect = effectCutting + ": " + how
	case own < theirs:
		difference.Effect = effectDropping
	case own > theirs:
		difference.Severity, difference.Effect = evidence.Notable, "appends tokens"
	default:
		return nil
	}
	return []evidence.Difference{difference}
}
