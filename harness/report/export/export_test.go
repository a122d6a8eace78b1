package export

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
)

func sampleRun() *evidence.Run {
	started := time.Unix(1_800_000_000, 0).UTC()
	return &evidence.Run{
		Schema: evidence.Version, ID: "run-1", Config: "0123456789abcdef", Verdict: evidence.VerdictFail,
		Started: started, Finished: started.Add(90 * time.Second),
		Results: []evidence.Entry{
			{
				Stage: evidence.StageRef, Checkpoint: "base", Corpus: "wiki", Status: evidence.OK, Reused: true,
				Metrics: evidence.Metrics{evidence.PPL: 3.5},
			},
			{
				Stage: evidence.StageCand, Checkpoint: "q\"4\\\n\xff", Corpus: "wiki", Status: evidence.Failed,
				Metrics: evidence.Metrics{evidence.KLMean: 0.25},
				Gates: []evidence.Gate{
					{Metric: evidence.KLMean, Bound: evidence.Max, Outcome: evidence.Fail},
					{Metric: evidence.KLMean, Bound: evidence.Min, Outcome: evidence.Pass},
				},
				Drift: &evidence.Drift{Outcome: evidence.Fail},
			},
			{Stage: evidence.StageNiah, Checkpoint: "base", Status: evidence.Error},
		},
	}
}

func TestTextfile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "census.prom")
	require.NoError(t, Textfile(path, sampleRun()))
	content, err := os.ReadFile(path)
	require.NoError(t, err)

	const candidate = `checkpoint="q\"4\\\n` + "\uFFFD" + `",config="0123456789ab",corpus="wiki"`
	assert.Subset(t, strings.Split(string(content), "\n"), []string{
		`census_run_finished_timestamp_seconds{config="0123456789ab"} 1.80000009e+09`,
		`census_run_duration_seconds{config="0123456789ab"} 90`,
		`census_run_verdict{config="0123456789ab",verdict="fail"} 1`,
		`census_run_verdict{config="0123456789ab",verdict="pass"} 0`,
		`census_ppl{checkpoint="base",config="0123456789ab",corpus="wiki",stage="ref"} 3.5`,
		`census_result_reused{checkpoint="base",config="0123456789ab",corpus="wiki",stage="ref"} 1`,
		`census_result_status{checkpoint="base",config="0123456789ab",corpus="",stage="niah",status="error"} 1`,
		`census_kl_mean{` + candidate + `,stage="cand"} 0.25`,
		`census_result_drift_failed{` + candidate + `,stage="cand"} 1`,
		`census_gate_failed{bound="max",` + candidate + `,metric="kl_mean",stage="cand"} 1`,
		`census_gate_failed{bound="min",` + candidate + `,metric="kl_mean",stage="cand"} 0`,
	})
	assert.NotContains(t, string(content), "census_hit_rate", "what was not measured is absent")

	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o644), info.Mode(), "the collector runs as another user")
}

func TestTextfileIsReplacedWhole(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "census.prom")
	require.NoError(t, Textfile(path, sampleRun()))
	before, err := os.Stat(path)
	require.NoError(t, err)

	require.NoError(t, Textfile(path, &evidence.Run{Verdict: evidence.VerdictError}))
	after, err := os.Stat(path)
	require.NoError(t, err)
	assert.False(t, os.SameFile(before, after), "a reader of the old file must never see it change")
	content, _ := os.ReadFile(path)
	assert.NotContains(t, string(content), "census_ppl")
	entries, _ := os.ReadDir(dir)
	assert.Len(t, entries, 1)

	assert.ErrorContains(t, Textfile(filepath.Join(path, "below"), sampleRun()), "a folder that census may write to")
}

func TestHookGetsTheRecordEvenAfterASignal(t *testing.T) {
	dir, run := t.TempDir(), sampleRun()
	run.Results = run.Results[:1]
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, OnFinish(ctx, []string{"sh", "-c", `cat > "$CENSUS_RUN-$CENSUS_VERDICT"`}, dir, run))

	content, err := os.ReadFile(filepath.Join(dir, "run-1-fail"))
	require.NoError(t, err)
	got := new(evidence.Run)
	require.NoError(t, json.Unmarshal(content, got))
	assert.Equal(t, run, got)
}

func TestHookNeedNotRead(t *testing.T) {
	run := sampleRun()
	run.Notices = []string{strings.Repeat("x", 1<<20)}
	assert.NoError(t, OnFinish(t.Context(), []string{"true"}, t.TempDir(), run))
}

func TestFailedHookIsReportedWithoutItsArguments(t *testing.T) {
	err := OnFinish(t.Context(), []string{"sh", "-c", "exit 7", "a-token"}, t.TempDir(), sampleRun())
	require.ErrorContains(t, err, "exit status 7")
	assert.NotContains(t, err.Error(), "a-token")
	assert.ErrorContains(t, OnFinish(t.Context(), []string{"./absent"}, t.TempDir(), sampleRun()), "no such file")
}

func TestHookIsBounded(t *testing.T) {
	hang := []string{"sh", "-c", "sleep 600 | sleep 600"}
	err := runHook(t.Context(), hang, t.TempDir(), sampleRun(), 100*time.Millisecond, time.Hour)
	assert.ErrorContains(t, err, "was killed after")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorContains(t, runHook(ctx, hang, t.TempDir(), sampleRun(), time.Hour, 100*time.Millisecond),
		"was killed after")
}
