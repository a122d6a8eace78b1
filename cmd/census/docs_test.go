package main

import (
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

	"census/configs"
	"census/harness/config"
	"census/harness/testhost"
	"census/stages"
)

// manual maps each Markdown page's path to its text.
func manual(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "results/*.md"} {
		paths, err := filepath.Glob(filepath.Join(testhost.Root(), pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			pages[path] = string(text)
		}
	}
	return pages
}

func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

// checkConfig has the engine and every stage read a config whose files need not exist.
func checkConfig(t *testing.T, name, text string) {
	t.Helper()
	for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
		t.Setenv(variable[1], "/set")
	}
	cfg, err := config.Parse(name, []byte(text))
	require.NoError(t, err)
	assert.NoError(t, stages.Catalog.Check(cfg), text)
}

func TestPresetsAreValidAndGated(t *testing.T) {
	for _, name := range configs.Names() {
		text, err := configs.Preset(name)
		require.NoError(t, err)
		checkConfig(t, name, string(text))
		assert.Contains(t, string(text), "\n  hit_rate: {min:", name)
	}
}

func TestConfigsInTheManual(t *testing.T) {
	for path, page := range manual(t) {
		for _, sample := range blocks(page, "yaml") {
			if strings.Contains("\n"+sample, "\nengine:") {
				checkConfig(t, path, sample)
			}
		}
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

func TestCommandsInTheManual(t *testing.T) {
	for path, page := range manual(t) {
		for _, match := range commandLine.FindAllStringSubmatch(strings.Join(blocks(page, "sh"), ""), -1) {
			checkCommand(t, path, match[1])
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
	pages := manual(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			_, err := os.Stat(target)
			if assert.NoError(t, err, path) && link[2] != "" {
				heading := `(?im)^#+ \W*` + strings.ReplaceAll(regexp.QuoteMeta(link[2]), "-", `\W+`) + `\W*$`
				assert.True(t, regexp.MustCompile(heading).MatchString(pages[target]), "%s: %s", path, link[0])
			}
		}
	}
}
