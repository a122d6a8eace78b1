package diff

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	textdiff "github.com/rogpeppe/go-internal/diff"

	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/safetensors"
)

// Setting is one in which the two checkpoints differ.
type Setting struct {
	Key string `json:"key"`
	// A and B are the values as people read them. A long one is cut to the part that differs.
	A string `json:"a"`
	B string `json:"b"`
	// Effect says what the difference does, where the files alone show that.
	Effect string `json:"effect,omitempty"`
	// Diff is a unified diff, for a template.
	Diff string `json:"diff,omitempty"`
}

func compareSettings(a, b *checkpoint) ([]Setting, error) {
	if a.isGGUF() {
		first, second := ownSettings(a.metadata), ownSettings(b.metadata)
		return settingsOf(gguf.CompareSettings(first, second), func(key string) (x, y string) {
			x, _ = first[key].Text()
			y, _ = second[key].Text()
			return x, y
		}), nil
	}
	var sides [2]safetensors.Settings
	for i, c := range []*checkpoint{a, b} {
		parts := slices.DeleteFunc(slices.Clone(c.parts), func(part model.File) bool {
			return part.Name == safetensors.TokenizerFile && (a.onHub || b.onHub)
		})
		var err error
		if sides[i], err = safetensors.ReadSettings(parts); err != nil {
			return nil, fmt.Errorf("%s: %w", c.source, err)
		}
	}
	return settingsOf(safetensors.CompareSettings(sides[0], sides[1]), func(string) (x, y string) {
		return sides[0].Template(), sides[1].Template()
	}), nil
}

// ownSettings leaves out how a model is split and aligned.
func ownSettings(metadata gguf.Metadata) gguf.Metadata {
	settings := maps.Clone(metadata)
	maps.DeleteFunc(settings, func(key string, _ gguf.Value) bool { return gguf.IsLayoutKey(key) })
	return settings
}

func settingsOf(differences []gguf.Difference, templates func(key string) (a, b string)) []Setting {
	settings := []Setting{}
	for _, d := range differences {
		setting := Setting{Key: d.Key, A: d.Reference, B: d.Candidate, Effect: d.Effect}
		if d.Question == gguf.IsRead && d.Effect == gguf.EffectArithmetic {
			setting.Effect = "may change what the model computes" // only an engine knows which keys it reads
		}
		if strings.Contains(d.Key, ".chat_template") {
			a, b := templates(d.Key)
			setting.Diff = diffTemplates(a, b)
		}
		settings = append(settings, setting)
	}
	return settings
}

var (
	// statementEnd matches the end of a Jinja statement that is not at the end of a line.
	statementEnd = regexp.MustCompile(`%\}([^\n])`)
	hunkStart    = regexp.MustCompile(`(?m)^@@ .* @@$`)
)

// diffTemplates gives each statement a line, since many templates are one long one. A line break
// that the template really has is marked, because it ends up in the prompt.
func diffTemplates(a, b string) string {
	lines := func(template string) []byte {
		if template == "" {
			return nil
		}
		template = statementEnd.ReplaceAllString(strings.ReplaceAll(template, "\n", "↵\n"), "%}\n$1")
		return []byte(strings.ReplaceAll(strings.TrimSuffix(template, "\n"), "%}\n↵", "%}↵") + "\n")
	}
	unified := string(textdiff.Diff("A", lines(a), "B", lines(b)))
	_, hunks, _ := strings.Cut(unified, "+++ B\n")
	return hunkStart.ReplaceAllString(hunks, "@@") // the numbers would not be those of the template's lines
}
