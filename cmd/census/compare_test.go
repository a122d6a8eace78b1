package main

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

// withResults is a host with no podman and no config, and two runs in ./results.
func withResults(t *testing.T) (*testhost.Host, *reporttest.Folder, *evidence.Run) {
	t.Helper()
	h, folder, sweep := testhost.New(t), reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints, sweep.Windows = sweep.Checkpoints[:3], 16
	first := folder.Run(sweep)
	sweep.Protocol = evidence.Fields{"knobs.batch-size": "512"}
	folder.Run(sweep)
	require.NoError(t, os.Symlink(string(folder.Results), h.Path("results")))
	return h, folder, first
}

func TestCompareFindsItsResults(t *testing.T) {
	t.Parallel()
	h, folder, first := withResults(t)
	batchSizes := func(args ...string) (sizes []string) {
		var c comparison.Comparison
		require.NoError(t,
			json.Unmarshal(
				[]byte(h.Census(append([]string{"compare", "--format", "json"}, args...)...).Exits(0).Stdout), &c))
		for _, table := range c.Tables {
			sizes = append(sizes, table.Protocol["knobs.batch-size"])
		}
		return sizes
	}
	assert.Equal(t, []string{"512"}, batchSizes())
	for _, name := range []string{first.ID, first.ID[:8], first.ID[len(first.ID)-6:], folder.RunPath(first.ID)} {
		assert.Equal(t, []string{"2048"}, batchSizes(name), name)
	}
	assert.Equal(t, []string{"2048", "512"}, batchSizes(first.ID, "results"))

	require.NoError(t, os.Rename(h.Path("results"), h.Path("my résultats, 1:2")))
	assert.Contains(t, h.Census("compare").Exits(exitUsage).Stderr, "there are no results in results")
	h.Write("census.yaml", "results: 'my résultats, 1:2'\nengine: misspelt")
	assert.Equal(t, []string{"512"}, batchSizes())
	h.Write("census.yaml", "\tnot YAML")
	assert.Contains(t, h.Census("compare").Exits(exitUsage).Stderr, "census.yaml:1:")
	assert.Equal(t, []string{"512"}, batchSizes("my résultats, 1:2"))
}

func TestReportingMistakesAreNamed(t *testing.T) {
	t.Parallel()
	h, _, _ := withResults(t)
	for line, want := range map[string]string{
		"compare --format markdwn":  `did you mean "markdown"?`,
		"compare --vary imag":       `did you mean "image"?`,
		"compare --only Q4_1":       `did you mean "Q4_0"?`,
		"compare --against q4_0":    `did you mean "Q4_0"?`,
		"compare 2026":              "2 runs start with",
		"compare nowhere":           "neither a results folder nor a run",
		"compare -c elsewhere.yaml": "there is no elsewhere.yaml",
		"history Q4_1":              `did you mean "Q4_0"?`,
		"report --vary imag":        `did you mean "image"?`,
	} {
		assert.Contains(t, h.Census(strings.Fields(line)...).Exits(exitUsage).Stderr, want, line)
	}
}

func TestExportsQuoteTheCorpusOnlyWithPassages(t *testing.T) {
	t.Parallel()
	h, _, _ := withResults(t)
	for _, line := range []string{
		"compare --detail --format markdown", "compare --detail --format csv", "compare --detail --format json",
		"report -o -",
	} {
		assert.NotContains(t, h.Census(strings.Fields(line)...).Exits(0).Stdout, reporttest.Private, line)
		assert.Contains(t, h.Census(strings.Fields(line+" --passages")...).Exits(0).Stdout, reporttest.Private, line)
	}
	assert.Contains(t, h.Census("compare", "--detail").Exits(0).Stdout, reporttest.Private)
}

func TestDamageIsNamedBesideTheRest(t *testing.T) {
	t.Parallel()
	h, _, _ := withResults(t)
	h.Write("results/runs/torn.json", `{"schema": 1,`)
	for _, line := range []string{
		"compare", "compare --format csv", "history", "history results Q4_0 --json", "report -o -",
	} {
		out := h.Census(strings.Fields(line)...).Exits(0)
		assert.Contains(t, out.Stderr, "torn.json is damaged", line)
		assert.Contains(t, out.Stdout, "Q4_0", line)
	}
}

func TestColourIsForTerminalsThatWantIt(t *testing.T) {
	t.Parallel()
	h, _, _ := withResults(t)
	h.Env = append(h.Env, "TERM=xterm", "NO_COLOR=")
	onTerminal := func(setting string) string {
		out := h.Run(testhost.Program(t, "script"),
			"-qec", "stty cols 80 rows 24; "+setting+" "+testhost.Census(t)+" compare", "/dev/null")
		return strings.ReplaceAll(out.Exits(0).Stdout, "\r", "")
	}
	piped, coloured := h.Census("compare").Exits(0).Stdout, onTerminal("")
	assert.Contains(t, coloured, "\x1b[1;31mFAIL")
	assert.NotContains(t, piped, "\x1b")
	assert.Equal(t, piped, onTerminal("NO_COLOR=1"))
	assert.Equal(t, strings.Fields(piped),
		strings.Fields(regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured, "")))
}
