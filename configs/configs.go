// Package configs embeds the presets that `census init` writes.
package configs

import (
	"embed"
	"fmt"
	"strings"

	"census/harness/config"
)

//go:embed *.yaml
var presets embed.FS

// Names lists the presets.
func Names() []string {
	entries, _ := presets.ReadDir(".") // embedded, so it cannot fail
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = strings.TrimSuffix(entry.Name(), ".yaml")
	}
	return names
}

// Preset returns a preset's text.
func Preset(name string) ([]byte, error) {
	text, err := presets.ReadFile(name + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("there is no preset %q (%s)", name, config.Suggest(name, Names()))
	}
	return text, nil
}

// Load reads a preset as a config in the working folder.
func Load(name string) (*config.Config, error) {
	text, err := Preset(name)
	if err != nil {
		return nil, err
	}
	return config.Parse(name+".yaml", text)
}
