package halogen

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/redact"
)

// tokenizerFiles are halogen's settings: for each file of the tokenizer's folder, its parts by name.
// A JSON object has a part for each member, and any other file is one part without a name.
type tokenizerFiles map[string]evidence.Fields

var (
	harmlessFiles = regexp.MustCompile(`(?i)^(readme|licen[sc]e|notice)|\.md$|processor_config\.json$`)
	// harmlessMembers are padding, names and the versions of tools.
	harmlessMembers = regexp.MustCompile(
		`^(pad(ding)?(_.*)?|truncation(_side)?|model_max_length|_?name_or_path|(.*_)?version|` +
			`_from_model_config|processor_class|quantization_config|(torch_)?dtype|unsloth_.*)$`)
	samplingMembers = regexp.MustCompile(`^(do_sample|temperature|top_[kp]|min_p|\w+_penalty|max_(new_tokens|length))$`)
)

func (halogen) CompareProtocol(config.Checkpoint) (evidence.Fields, bool) {
	return evidence.Fields{"comparer": "halogen/1"}, false
}

func (halogen) ReadSettings(s *engine.Session) (model.Settings, error) {
	files, vocabulary, err := readTokenizer(s)
	if err != nil {
		return model.Settings{}, err
	}
	content, err := json.Marshal(files)
	return model.Settings{Content: content, Vocabulary: vocabulary}, err
}

// CompareSettings names the files that differ.
// halogen renders a template only once it has loaded a model, so the text decides.
func (halogen) CompareSettings(
	_ context.Context, s *engine.Session, stored []byte,
) (differences []evidence.Difference, err error) {
	var reference tokenizerFiles
	if err := json.Unmarshal(stored, &reference); err != nil {
		return nil, err
	}
	candidate, _, err := readTokenizer(s)
	if err != nil {
		return nil, err
	}
	both := maps.Clone(reference)
	maps.Copy(both, candidate)
	for _, role := range slices.Sorted(maps.Keys(both)) {
		if changes := reference[role].Changes(candidate[role]); len(changes) > 0 {
			differences = append(differences, weighFile(role, changes, reference[role] != nil, candidate[role] != nil))
		}
	}
	return differences, nil
}

// weighFile describes a file by the first of its gravest changes.
func weighFile(role string, changes []evidence.Change, inReference, inCandidate bool) evidence.Difference {
	gravest := changes[0]
	for _, change := range changes {
		if severityOf(role, change.Field).Exceeds(severityOf(role, gravest.Field)) {
			gravest = change
		}
	}
	spell := func(present bool, value string) string {
		switch {
		case !present:
			return "missing"
		case gravest.Field == "":
			return "a file with the hash " + evidence.Brief(value)
		}
		return fmt.Sprintf("a file whose %s is %s", gravest.Field, evidence.Brief(value))
	}
	difference := evidence.Difference{
		Key: role, Reference: spell(inReference, gravest.From), Candidate: spell(inCandidate, gravest.To),
		Severity: severityOf(role, gravest.Field),
	}
	if difference.Severity == evidence.Breaking {
		difference.Effect = "may change the tokens of a prompt or where a turn ends"
	}
	return difference
}

func severityOf(role, member string) evidence.Severity {
	switch {
	case harmlessFiles.MatchString(path.Base(role)), harmlessMembers.MatchString(member):
		return evidence.Harmless
	case samplingMembers.MatchString(member):
		return evidence.Notable
	}
	return evidence.Breaking
}

func readTokenizer(s *engine.Session) (files tokenizerFiles, vocabulary int, err error) {
	files = tokenizerFiles{}
	for _, file := range s.Files {
		if !strings.HasPrefix(file.Role, prefixTokenizer) {
			continue
		}
		content, err := os.ReadFile(file.Path)
		if err != nil {
			return nil, 0, err
		}
		// As Python reads them, these files are the same with CRLF line ends, and Jinja drops a template's last one.
		text := strings.TrimSuffix(strings.ReplaceAll(string(content), "\r\n", "\n"), "\n")
		var members map[string]any
		if json.Unmarshal([]byte(text), &members) != nil || len(members) == 0 {
			files[file.Role] = evidence.Fields{"": string(store.DigestOf([]byte(text)))}
			continue
		}
		if file.Role == roleVocabulary {
			vocabulary = normaliseVocabulary(members)
		}
		files[file.Role] = spellMembers(members)
	}
	return files, vocabulary, nil
}

// spellMembers keeps a short value as it is, and the hash of a long one.
func spellMembers(members map[string]any) evidence.Fields {
	const longest = 40
	parts := evidence.Fields{}
	for name, value := range members {
		canonical, _ := json.Marshal(value) // it has just been decoded
		switch text, isText := value.(string); {
		case value == nil:
		case isText && len(text) <= longest:
			parts[name] = fmt.Sprintf("%q", redact.Home(text))
		case len(canonical) <= longest:
			parts[name] = string(canonical)
		default:
			parts[name] = string(store.DigestOf(canonical))
		}
	}
	return parts
}

// normaliseVocabulary writes each merge as older tools do, where newer ones write a pair.
// It returns the number of tokens.
func normaliseVocabulary(tokenizer map[string]any) int {
	model, _ := tokenizer["model"].(map[string]any)
	merges, _ := model["merges"].([]any)
	for i, merge := range merges {
		if pair, isPair := merge.([]any); isPair && len(pair) == 2 {
			merges[i] = fmt.Sprintf("%v %v", pair[0], pair[1])
		}
	}
	tokens, _ := model["vocab"].(map[string]any)
	return len(tokens)
}
