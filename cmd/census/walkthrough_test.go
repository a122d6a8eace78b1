package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/demo/corpus"
	"census/harness/gguf/toy"
	"census/harness/plain"
	"census/harness/store"
	"census/harness/testhost"
	"census/harness/toolbox"
)

// The pages left out need the Hub, halogen or Slurm, whose own tests run the same commands.
func TestTheManualsCommandsRunInOrder(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	models := filepath.Join(h.Getenv("HOME"), "models", "my-model")
	require.NoError(t, os.MkdirAll(models, 0o755))
	source, err := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Context: 1024}}).Write(h.Path("toy"))
	require.NoError(t, err)
	for _, quantisation := range []string{"F16", "Q4_K_M", "Q4_0"} {
		h.Run(filepath.Join(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), "llama-quantize"),
			source, filepath.Join(models, "my-model-"+quantisation+".gguf"), quantisation, "1").Exits(0)
	}
	// A test has no registry to pull from, and must not install a timer on the machine.
	local := strings.NewReplacer(
		"census init ", "census init --preset llama.cpp-cpu --image "+h.LlamaImage(toolbox.NewestLlama)+" ",
		"census timer install", "census timer install --print",
		"census timer status", "true",
	)
	pages := manual(t)
	for _, page := range []string{"README.md", "docs/running.md", "docs/quick.md", "docs/retrieval.md", "docs/compare.md", "docs/nightly.md"} {
		lines := commandLine.FindAllStringSubmatch(strings.Join(blocks(pages[filepath.Join(testhost.Root(), page)], "sh"), ""), -1)
		require.NotEmpty(t, lines, page)
		for _, line := range lines {
			h.Run("sh", "-c", `census() { `+plain.Shell(testhost.Census(t))+` "$@"; }; `+local.Replace(line[1])).Exits(0)
		}
	}
	assert.FileExists(t, h.Path("report.html"))
}

// results/example was stored by the first release, and every later one must read all of it.
func TestStoredEvidenceOpensWhole(t *testing.T) {
	t.Parallel()
	example := store.Results(filepath.Join(testhost.Root(), "results", "example"))
	sameAsFile := func(path string, read any) {
		stored, err := os.ReadFile(path)
		require.NoError(t, err)
		again, err := json.Marshal(read)
		require.NoError(t, err)
		assert.JSONEq(t, string(stored), string(again), path)
	}
	results, damaged := example.AllResults()
	require.Empty(t, damaged)
	require.Len(t, results, 9)
	for _, result := range results {
		sameAsFile(example.ResultPath(result.Key, result.ID), result)
	}
	runs, damaged := example.AllRuns()
	require.Empty(t, damaged)
	require.Len(t, runs, 1)
	sameAsFile(example.RunPath(runs[0].ID), runs[0])

	table := blocks(manual(t)[filepath.Join(testhost.Root(), "README.md")], "text")[0]
	assert.Contains(t, testhost.New(t).Census("compare", string(example)).Exits(0).Stdout, table)
}
