package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence/store"
)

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

	table := readPage(t, "results/README.md").blocks("text")[0]
	assert.Contains(t, testhost.New(t).Census("compare", string(example)).Exits(0).Stdout, table)
}
