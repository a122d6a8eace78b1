package safetensors

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"census/harness/evidence"
	"census/harness/model"
)

// sections are the JSON files that hold settings, without their extension.
var sections = []string{"config", "generation_config", "tokenizer", "tokenizer_config", "special_tokens_map"}

// KeyChatTemplate stands for the template wherever the folder keeps it.
const KeyChatTemplate = "tokenizer_config.chat_template"

const keyTokenizerModel = "tokenizer.model"

// Settings are the top-level values of a checkpoint's sections, under keys such as "config.rope_theta".
type Settings map[string]json.RawMessage

// private matches the settings in which libraries note where a model lay, or how it was downloaded.
var private = regexp.MustCompile(
	`"(\w*_path|\w*_dir|(?:tokenizer|special_tokens_map|vocab|merges)_file|(?:use_auth_|hf_)?token)"\s*:\s*` +
		jsonText +
		`|"(\w+)"\s*:\s*"~?/[\w.-]+/(?:[^"\\]|\\.)*"`,
)

const jsonText = `"(?:[^"\\]|\\.)*"`

// ReadSettings leaves out the paths that a checkpoint was saved from, since settings are shared.
func ReadSettings(files []model.File) (Settings, error) {
	settings := Settings{}
	for _, section := range append([]string{"chat_template"}, sections...) {
		name := section + ".json"
		content, err := Part(files, name)
		if err != nil {
			return nil, err
		}
		if content == nil {
			continue
		}
		if strings.HasSuffix(section, "config") {
			content = private.ReplaceAll(quoteNonFinite(content), []byte(`"$1$2":null`))
		}
		var values map[string]json.RawMessage
		if err := model.DecodeJSON(content, model.MaxTokenizerValues, &values); err != nil {
			return nil, unreadable(name, err)
		}
		for key, value := range values {
			if key == "chat_template" {
				settings.set(KeyChatTemplate, value)
			} else {
				settings.set(section+"."+key, value)
			}
		}
	}
	template, err := Part(files, "chat_template.jinja")
	if template != nil {
		// Python reads the file as text, and so turns its line ends into plain ones.
		settings = settings.WithTemplate(strings.ReplaceAll(string(template), "\r\n", "\n"))
	}
	return settings, err
}

// set stores a value without its white space. A null is the same as no value.
func (s Settings) set(key string, value json.RawMessage) {
	var compact bytes.Buffer
	if json.Compact(&compact, value) == nil && compact.String() != "null" {
		s[key] = compact.Bytes()
	}
}

// SettingsToKeep gives all that a later comparison needs of a checkpoint.
func SettingsToKeep(files []model.File) (model.Settings, error) {
	settings, err := ReadSettings(files)
	if err != nil {
		return model.Settings{}, err
	}
	content, err := json.Marshal(settings)
	return model.Settings{Content: content, Vocabulary: int(settings.config().Number("vocab_size"))}, err
}

// KeptSettings reads what SettingsToKeep gave. It returns nil for another format's.
func KeptSettings(kept []byte) (Settings, error) {
	if !bytes.HasPrefix(kept, []byte("{")) {
		return nil, nil
	}
	var values map[string]json.RawMessage
	if err := model.DecodeJSON(kept, model.MaxTokenizerValues+model.MaxValues, &values); err != nil {
		return nil, evidence.Problemf(evidence.CauseBadInput, "the reference's settings cannot be read").
			Then("run `census run settings --fresh`")
	}
	return values, nil
}

// With returns a copy that has another value for a key. Nil removes the key.
func (s Settings) With(key string, value json.RawMessage) Settings {
	changed := maps.Clone(s)
	delete(changed, key)
	changed.set(key, value)
	return changed
}

// WithTemplate returns a copy that has another chat template, or for "" none.
func (s Settings) WithTemplate(template string) Settings {
	if template == "" {
		return s.With(KeyChatTemplate, nil)
	}
	value, _ := json.Marshal(template) // a string always can be
	return s.With(KeyChatTemplate, value)
}

// Template is the chat template, or among several the default one.
func (s Settings) Template() (template string) {
	var named []struct{ Name, Template string }
	if json.Unmarshal(s[KeyChatTemplate], &template) != nil && json.Unmarshal(s[KeyChatTemplate], &named) == nil {
		for _, one := range named {
			if one.Name == "default" {
				return one.Template
			}
		}
	}
	return template
}

// file gives a section as JSON, or nil if the checkpoint has none.
func (s Settings) file(section string) []byte {
	values := map[string]json.RawMessage{}
	for key, value := range s {
		if name, within := strings.CutPrefix(key, section+"."); within {
			values[name] = value
		}
	}
	if len(values) == 0 {
		return nil
	}
	content, _ := json.Marshal(values) // each value has been parsed
	return content
}

// Write makes a folder without weights, from which an engine can load the config and the tokenizer.
func (s Settings) Write(dir string) error {
	for _, section := range sections {
		if content := s.file(section); content != nil {
			if err := os.WriteFile(filepath.Join(dir, section+".json"), content, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s Settings) config() Config {
	config, _ := ParseConfig(s.file("config")) // without one, no key is set
	return config
}

// spellings is nil without a tokenizer that can be read.
func (s Settings) spellings() []string {
	vocabulary, err := parseVocabulary(s.file("tokenizer"))
	if err != nil {
		return nil
	}
	return vocabulary.Spellings()
}

// Ends lists the ids at which generation stops, apart from the tokenizer's own end token.
func (s Settings) Ends() (ids []int) {
	for _, value := range []json.RawMessage{s["generation_config.eos_token_id"], mustJSON(s.config()["eos_token_id"])} {
		var one *int
		if json.Unmarshal(value, &one) == nil && one != nil {
			return []int{*one}
		}
		if json.Unmarshal(value, &ids) == nil && ids != nil {
			return ids
		}
	}
	return nil
}

// mustJSON is for a value that came from JSON.
func mustJSON(value any) []byte {
	content, _ := json.Marshal(value)
	return content
}
