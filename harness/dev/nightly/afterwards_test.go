package nightly

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

func TestTextfileAndHook(t *testing.T) {
	n := newNight(t, testhost.Podman)
	n.Configure("textfile: metrics/census.prom\non_finish: tee hook.json\ngates: {kl_mean: {max: 0.0001}}")
	output := n.census("run", "--json", "ref", "cand").Exits(1)
	assert.JSONEq(t, output.Stdout, n.read("hook.json"))
	assert.Contains(t, output.Stderr, n.read("hook.json"), "the hook's output goes to stderr")
	assert.NotContains(t, n.read("hook.json")+n.read("metrics/census.prom"), "private", "nothing quotes the corpus")
	assert.Regexp(t, `(?m)^census_run_verdict\{.*verdict="fail"\} 1$`, n.read("metrics/census.prom"))
	assert.Regexp(t, `(?m)^census_kl_mean\{checkpoint="tuned".*\} 0\.0\d+$`, n.read("metrics/census.prom"))

	n.Configure("on_finish: exit 7")
	output = n.census("run", "--json", "ref").Exits(3)
	assert.Contains(t, output.Stderr, "on_finish: sh: exit status 7")
	stored, err := n.results().Run(output.Record().ID)
	require.NoError(t, err)
	assert.Equal(t, evidence.VerdictNotJudged, stored.Verdict)
}

func TestNightThatCannotStartIsAnnounced(t *testing.T) {
	n := newNight(t, testhost.Podman)
	n.Configure("textfile: census.prom\non_finish: cat > hook.json")
	require.NoError(t, os.Rename(n.Path("models"), n.Path("unmounted")))
	n.census("run").Exits(2)
	assert.Contains(t, n.read("hook.json"), `"verdict":"error"`)
	assert.Regexp(t, `(?m)^census_run_verdict\{.*verdict="error"\} 1$`, n.read("census.prom"))
}

func (n *night) dumpOf(run evidence.Run) string {
	entry := entryOf(n.t, run, evidence.StageRef)
	result, err := n.results().Result(entry.Key, entry.Result)
	require.NoError(n.t, err)
	return store.Cache(filepath.Join(n.Getenv("XDG_CACHE_HOME"), "census")).DumpPath(result.Scoring.Dump)
}

func TestGCKeepsWhatTheConfigNeeds(t *testing.T) {
	n := newNight(t, testhost.Podman)
	var dumps []string
	for _, seq := range []string{"64", "128", "256"} {
		n.Configure("stages: {ppl: {seq: " + seq + "}}")
		dumps = append(dumps, n.dumpOf(n.run(0, "ref")))
	}
	n.Configure("stages: {ppl: {seq: 64}}")
	assert.Contains(t, n.census("gc").Exits(0).Stdout, "freed 0 B")
	assert.Contains(t, n.census("gc", "--max-size=0", "--dry-run").Exits(0).Stdout, "would remove dump "+dumps[1])
	n.census("gc", "--older-than=soon").Exits(2)
	n.census("gc", "--max-size=-1").Exits(2)
	require.FileExists(t, dumps[1])

	n.census("gc", "--older-than=0s").Exits(0)
	assert.NoFileExists(t, dumps[1])
	assert.Empty(t, n.Run("find", "results", "-name", "*.log", "-o", "-name", "*.stdout").Exits(0).Stdout)
	assert.Equal(t, []evidence.Stage{evidence.StageCand}, measured(n.run(0, "ref", "cand")))
	n.census("compare").Exits(0)

	require.NoError(t, os.Rename(n.Path("models"), n.Path("unmounted")))
	n.census("gc", "--max-size=0", "--all-dumps").Exits(2)
	assert.FileExists(t, dumps[0])
}

func TestGCBesideARunningCensus(t *testing.T) {
	n := newNight(t, testhost.Podman)
	dump := n.dumpOf(n.run(0, "ref"))
	n.Behave(candidate, forever)
	run := n.start("cand")
	container := run.awaitJob("cand tuned")

	n.Configure("results: other\nstages: {ppl: {seq: 64}}")
	said := n.census("gc", "--max-size=0", "--all-dumps").Exits(0).Stdout
	assert.Contains(t, said, "a running census is using it")
	assert.NotContains(t, said, "removed")
	assert.Equal(t, []string{container}, n.Containers())

	run.end("KILL")
	assert.Contains(t, n.census("gc", "--max-size=0", "--all-dumps").Exits(0).Stdout, "removed scratch")
	assert.NoFileExists(t, dump)
}

// SIGABRT ends a Go program the way that a panic does: with a trace, and with no deferred call.
func TestCrashIsCleanedUpAndAnnounced(t *testing.T) {
	n := newNight(t, testhost.Podman).boot()
	n.Configure(stopServe + "textfile: census.prom\non_finish: cat > hook.new && mv hook.new hook.json")
	n.Behave(reference, forever)
	running := n.start("ref")
	running.awaitJob("ref base")
	running.end("ABRT").Exits(134)
	n.await("the hook", func() bool { _, err := os.Stat(n.Path("hook.json")); return err == nil })
	assert.Contains(t, n.read("hook.json"), "the run crashed")
	assert.Regexp(t, `(?m)^census_run_verdict\{.*verdict="error"\} 1$`, n.read("census.prom"))
	assert.Empty(t, n.Containers())
	assert.True(t, n.serving())
}
