package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mattn/go-shellwords"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"census/configs"
	"census/harness/config"
	"census/harness/dev/testhost"
	"census/stages"
)

// checkConfig has the engine and every stage read a config whose files need not exist.
func checkConfig(t *testing.T, name, text string) error {
	t.Helper()
	for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
		t.Setenv(variable[1], "/set")
	}
	cfg, err := config.Parse(name, []byte(text))
	if err != nil {
		return err
	}
	return stages.Catalog.Check(cfg)
}

func TestPresetsAreValidAndGated(t *testing.T) {
	for _, name := range configs.Names() {
		text, err := configs.Preset(name)
		require.NoError(t, err)
		assert.NoError(t, checkConfig(t, name, string(text)))
		assert.Regexp(t, `\n  (hit_rate: \{min|needle_nll: \{max):`, string(text), name)
	}
}

// checkFragment loads part of a config in each place where it may belong, until one takes it.
func checkFragment(t *testing.T, fragment string) error {
	t.Helper()
	var settings map[string]any
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(fragment, "<its SHA-256>", strings.Repeat("a", 64))),
		&settings); err != nil {
		return err
	}
	places := []string{"", "checkpoints.a.", "server."}
	for _, stage := range stages.Catalog.Stages {
		places = append(places, "stages."+stage.Section+".")
	}
	var refusals []error
	for _, place := range places {
		for _, engine := range []string{
			"engine: llama.cpp\nimage: i\ncorpus: c\ncheckpoints: {a: {path: a.gguf}}",
			"engine: llama.cpp\nimage: i\ncorpus: c\ncheckpoints: {a: {path: a.gguf}}\n" +
				"stages: {ppl: {scorer: llama-perplexity}}",
			"engine: halogen\nimage: i\ncorpus: c\ncheckpoints: {a: {path: a.hgn}}",
			"engine: openai\nurl: http://localhost\ncheckpoints: {a: {model: a}}",
		} {
			var whole map[string]any
			require.NoError(t, yaml.Unmarshal([]byte(engine), &whole))
			for key, value := range settings {
				set(whole, place+key, value)
			}
			text, err := yaml.Marshal(whole)
			require.NoError(t, err)
			if err = checkConfig(t, "fragment", string(text)); err == nil {
				return nil
			}
			refusals = append(refusals, err)
		}
	}
	return errors.Join(refusals...)
}

// set takes a path such as stages.ppl.seq.
func set(tree map[string]any, path string, value any) {
	key, rest, nested := strings.Cut(path, ".")
	if !nested {
		tree[key] = value
		return
	}
	if tree[key] == nil {
		tree[key] = map[string]any{}
	}
	set(tree[key].(map[string]any), rest, value)
}

func TestSamplesInTheManualLoad(t *testing.T) {
	for _, p := range manual(t) {
		for _, piece := range p.pieces {
			var err error
			switch text := piece.text; {
			case piece.language == "yaml" && strings.Contains("\n"+text, "\nengine:"):
				err = checkConfig(t, p.name, text)
			case piece.language == "yaml":
				err = checkFragment(t, text)
			case piece.language == "json":
				err = json.Unmarshal([]byte(text), new(any))
				// It downloads from the real Hub.
			case piece.language == "python" && strings.Contains(text, "load_dataset("):
			case piece.language == "text" && commandLine.MatchString(text),
				piece.language != "sh" && piece.language != "text":
				err = errors.New("no test runs or loads this block; mark commands as sh and configs as yaml")
			}
			assert.NoError(t, err, "%s: %s", p.name, piece.text)
		}
	}
}

func TestAWrongFragmentIsRefused(t *testing.T) {
	for _, fragment := range []string{
		"noise_flor: true", "gpu: rocn", "stages.ppl.sq: 512", "drift: {tolerance: {pl: 1}}", "HALOGEN_DOWNLOAD: [1]",
	} {
		assert.Error(t, checkFragment(t, fragment), fragment)
	}
}

func checkCommand(t *testing.T, where, line string) {
	t.Helper()
	line, _, _ = strings.Cut(line, " #")
	words, err := shellwords.Parse(line) // stops at a pipe or a redirection
	require.NoError(t, err, "%s: %s", where, line)
	root := newRoot()
	root.InitDefaultCompletionCmd()
	root.SetOut(io.Discard)
	cmd, args, err := root.Find(words[1:])
	if assert.NoError(t, err, "%s: %s", where, line) && assert.NoError(t, cmd.ParseFlags(args), "%s: %s", where, line) {
		assert.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), "%s: %s", where, line)
		if len(cmd.ValidArgs) > 0 {
			assert.Subset(t, cmd.ValidArgs, cmd.Flags().Args(), "%s: %s", where, line)
		}
	}
}

var commandLine = regexp.MustCompile(`(?m)^\s*(?:sudo )?(census .*)`)

// This much holds on a host that cannot run them.
func TestCommandsInTheManualParse(t *testing.T) {
	for _, p := range manual(t) {
		for _, match := range commandLine.FindAllStringSubmatch(strings.Join(p.blocks("sh"), ""), -1) {
			checkCommand(t, p.name, match[1])
		}
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		examples := commandLine.FindAllStringSubmatch(cmd.Example, -1)
		assert.True(t, cmd.Hidden || len(examples) > 0, cmd.CommandPath())
		for _, example := range examples {
			checkCommand(t, cmd.CommandPath(), example[1])
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(newRoot())
}

func TestLinksInTheManual(t *testing.T) {
	for _, p := range manual(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]*))?\)`).FindAllStringSubmatch(p.text, -1) {
			target := filepath.Join(filepath.Dir(p.name), link[1])
			_, err := os.Stat(filepath.Join(testhost.Root(), target))
			if assert.NoError(t, err, p.name) && link[2] != "" {
				heading := `(?im)^#+ \W*` + strings.ReplaceAll(regexp.QuoteMeta(link[2]), "-", `\W+`) + `\W*$`
				assert.True(t, regexp.MustCompile(heading).MatchString(readPage(t, target).text), "%s: %s",
					p.name, link[0])
			}
		}
	}
}
