package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"census/harness/redact"
)

// Server says how to start and reach an OpenAI-compatible server.
type Server struct {
	// Command is the program and its arguments. In each of them,
	// {path}, {model}, {host}, {port} and {context} stand for those settings.
	Command []string `yaml:"command"`
	Port    int      `yaml:"port"`
	// Health is the path that answers 200 once the model is loaded.
	Health string `yaml:"health"`
	// Context is the served context length in tokens, for a server that does not list it.
	Context Count  `yaml:"context"`
	APIKey  string `yaml:"api_key"`
}

// Flags spells knobs as a program's long flags. A knob that is `true` or empty is a flag without a value.
func (k Knobs) Flags() []string {
	var args []string
	for _, name := range slices.Sorted(maps.Keys(k)) {
		if IsVariable(name) {
			continue
		}
		args = append(args, "--"+name)
		if value := k[name]; value != "" && !strings.EqualFold(value, "true") {
			args = append(args, value)
		}
	}
	return args
}

var variableName = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)

// IsVariable reports whether a knob is an environment variable, which is written in capitals, and not a flag.
func IsVariable(name string) bool { return variableName.MatchString(name) }

// Variables are the knobs that Flags leaves out.
func (k Knobs) Variables() map[string]string {
	variables := map[string]string{}
	for name, value := range k {
		if IsVariable(name) {
			variables[name] = value
		}
	}
	return variables
}

// SecretsFor lists the config's keys and tokens, with those in a checkpoint's own knobs.
func (c *Config) SecretsFor(checkpoint Checkpoint) redact.Secrets {
	return redact.NewSecrets(append([]string{strings.TrimSpace(c.Server.APIKey)}, c.secrets...), c.KnobsFor(checkpoint))
}
