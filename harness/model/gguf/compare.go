package gguf

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/model"
)

// Question is what only an engine can say of a difference.
type Question int

// The questions.
const (
	// Settled needs no engine.
	Settled Question = iota
	// ChangesTokens asks whether prompts get other tokens, or turns end elsewhere.
	ChangesTokens
	// IsRead asks whether the engine reads the key at all and, if one file lacks it, whether the other has its default.
	IsRead
)

// Difference is a setting in which two models differ. Its severity is the one that stands if no engine is asked.
type Difference struct {
	evidence.Difference
	Question Question
}

// EffectArithmetic is the effect of any setting that nothing shows to be harmless.
const EffectArithmetic = "changes what the model computes"

// These lists name the keys that need not be a fault. Any other key is one, whatever the architecture.
var (
	// harmlessKeys are names, credits, quantisation records and ids that generation never uses.
	harmlessKeys = regexp.MustCompile(
		`^(general|quantize|imatrix)\.|^tokenizer\.(ggml\.(padding|mask|cls)_token_id|huggingface\.json)$`)
	// notableKeys change defaults or optional features, and no prediction.
	notableKeys = regexp.MustCompile(`^general\.sampling\.|\.nextn_predict_layers$`)
	// promptKeys act only on the tokens of a prompt and on where a turn ends, which an engine can show.
	promptKeys = regexp.MustCompile(
		`^tokenizer\.(chat_template|ggml\.(\w+_token_id|add_\w+|remove_extra_whitespaces|token_type)$)`)
	// llama.cpp strips the space after special tokens in a model that has this in its name.
	phi3Name = regexp.MustCompile(`(?i)phi-?3`)
)

// CompareSettings lists, in order of key, where a candidate's settings depart from the reference's.
func CompareSettings(reference, candidate Metadata) (differences []Difference) {
	c := comparer{reference, candidate, reference.effective(), candidate.effective()}
	keys := slices.Concat(slices.Collect(maps.Keys(c.referenceEffective)),
		slices.Collect(maps.Keys(c.candidateEffective)),
		slices.Collect(maps.Keys(reference)), slices.Collect(maps.Keys(candidate)))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		sameAsWritten := reference[key].equals(candidate[key])
		if sameAsWritten && (c.referenceEffective[key].equals(c.candidateEffective[key]) || c.followsAnother(key)) ||
			c.ofOtherArchitecture(key) {
			continue
		}
		difference := Difference{Difference: evidence.Difference{
			Key:       key,
			Reference: spellSetting(key, reference, c.referenceEffective, candidate),
			Candidate: spellSetting(key, candidate, c.candidateEffective, reference),
		}}
		difference.Severity, difference.Effect, difference.Question = c.weigh(key)
		differences = append(differences, difference)
	}
	return differences
}

type comparer struct{ reference, candidate, referenceEffective, candidateEffective Metadata }

// followsAnother reports whether a key's default is another setting, which is then the one to name.
func (c comparer) followsAnother(key string) bool {
	switch {
	case strings.HasSuffix(key, ".vocab_size"):
		return true
	case strings.HasSuffix(key, ".original_context_length"): // which follows the context, and which only YaRN computes with
		scaling, _ := c.reference.Arch("rope.scaling.type").Text()
		return scaling != "yarn"
	}
	return !c.reference[key].Exists() && !strings.Contains(key, ".rope.scaling.")
}

// ofOtherArchitecture leaves the difference in architecture to stand for all that follow from it.
func (c comparer) ofOtherArchitecture(key string) bool {
	theirs, own := c.reference.Architecture(), c.candidate.Architecture()
	return theirs != own && (strings.HasPrefix(key, theirs+".") || strings.HasPrefix(key, own+"."))
}

func (c comparer) weigh(key string) (severity evidence.Severity, effect string, question Question) {
	theirs, own := c.referenceEffective[key], c.candidateEffective[key]
	architecture := c.reference.Architecture() + "."
	switch {
	case theirs.equals(own), ropeTables.MatchString(key) && nearlyEqual(theirs, own):
		return evidence.Harmless, "means the same", Settled
	case key == KeyArchitecture, ropeTables.MatchString(key):
		return evidence.Breaking, EffectArithmetic, Settled
	case key == KeyName && phi3Name.Match(theirs.raw) != phi3Name.Match(own.raw):
		return evidence.Harmless, "", ChangesTokens
	case notableKeys.MatchString(key):
		return evidence.Notable, "", Settled
	case harmlessKeys.MatchString(key):
		return evidence.Harmless, "", Settled
	case key == architecture+"context_length":
		return weighContext(theirs, own)
	case key == keyPre && c.reference[keyMerges].Len() > 0: // many names stand for one pre-tokenizer
		return evidence.Breaking, "may change how text is cut into tokens", ChangesTokens
	case slices.Contains([]string{keyTokenizer, keyPre, KeyTokens, keyMerges, keyScores}, key):
		severity, effect = c.weighVocabulary(key)
		return severity, effect, Settled
	case key == keyTokenTypes && theirs.Len() > 0 && firstUnequal(theirs, own) == theirs.Len():
		return evidence.Harmless, "", Settled // the appended tokens are named themselves
	case promptKeys.MatchString(key):
		return evidence.Notable, "may change the tokens of a prompt or where a turn ends", ChangesTokens
	case strings.HasPrefix(key, architecture), strings.HasPrefix(key, "tokenizer."):
		return evidence.Breaking, EffectArithmetic, IsRead
	}
	return evidence.Notable, "", IsRead
}

func weighContext(theirs, own Value) (evidence.Severity, string, Question) {
	before, _ := theirs.Int()
	after, _ := own.Int()
	severity, effect := model.WeighContext(before, after)
	return severity, effect, Settled
}

func (c comparer) weighVocabulary(key string) (evidence.Severity, string) {
	theirs, own := c.reference[key], c.candidate[key]
	// Merges and a pre-tokenizer belong to a byte-pair vocabulary, and scores to the other kinds.
	bytePairs := c.reference[keyMerges].Len() > 0
	appended := theirs.Len() > 0 && firstUnequal(theirs, own) == theirs.Len()
	switch {
	case key == keyScores && (bytePairs || appended), key == keyPre && !bytePairs:
		return evidence.Harmless, ""
	case key == KeyTokens && appended:
		return evidence.Notable, "appends tokens"
	}
	return evidence.Breaking, "changes how text is cut into tokens"
}

// AsFound gives the differences as they stand, with or without an engine's answers.
func AsFound(differences []Difference) (found []evidence.Difference) {
	for _, difference := range differences {
		found = append(found, difference.Difference)
	}
	return found
}
