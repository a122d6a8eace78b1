package run_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/evidence/store"
	"census/harness/run"
	"census/harness/stage"
	"census/stages/verify"
)

var (
	allMeasured = []string{"verify base ok", "verify tuned ok", "ref base ok", "cand tuned ok"}
	allReused   = []string{"verify base ok*", "verify tuned ok*", "ref base ok*", "cand tuned ok*"}
)

func TestSameInputsRunOnce(t *testing.T) {
	l := newLab(t)
	first := l.run()
	assert.Equal(t, allMeasured, summary(first))
	assert.Equal(t, evidence.VerdictNotJudged, first.Verdict)
	assert.InDelta(t, 1.6487, first.Results[3].Metrics[evidence.PPLRatio], 1e-4)
	assert.Equal(t, allReused, summary(l.run()))
	assert.Equal(t, allMeasured, summary(l.runWith(t.Context(), run.Options{Fresh: true})))
}

func TestNamesPathsAndGatesAreNoPartOfTheKey(t *testing.T) {
	l := newLab(t)
	l.run()
	require.NoError(t, os.Rename(l.path("tuned.bin"), l.path("moved.bin")))
	l.edit("tuned: tuned.bin", "renamed: moved.bin")
	l.write("corpus.txt", "\ufeffsome text\r\n")
	l.config += "gates: {ppl_ratio: {max: 1.5}}\n"
	record := l.run()
	assert.Equal(t, []string{"verify base ok*", "verify renamed ok*", "ref base ok*", "cand renamed failed*"},
		summary(record))
	assert.Equal(t, evidence.VerdictFail, record.Verdict)
}

func TestEachReasonToMeasureAgain(t *testing.T) {
	remove := func(pattern string) func(*lab) {
		return func(l *lab) {
			files, _ := filepath.Glob(l.path(pattern))
			require.NotEmpty(l.tb, files)
			for _, file := range files {
				require.NoError(l.tb, os.Remove(file))
			}
		}
	}
	postdate := func(l *lab) {
		results := store.Results(l.path("results"))
		all, _ := results.AllResults()
		for _, result := range all {
			result.Started = result.Started.AddDate(1, 0, 0)
			require.NoError(l.tb, results.SaveResult(result))
		}
	}
	for reason, test := range map[string]struct {
		change func(*lab)
		passes []string
	}{
		"file.weights changed": {func(l *lab) { l.write("tuned.bin", "1.6") }, []string{"tuned"}},
		"dump changed":         {func(l *lab) { l.write("base.bin", "1.1") }, []string{"base", "tuned"}},
		"corpus changed":       {func(l *lab) { l.write("corpus.txt", "other") }, []string{"base", "tuned"}},
		"seq changed from 0 to 1024": {func(l *lab) {
			l.config += "stages: {ppl: {seq: 1k}}"
		}, []string{"base", "tuned"}},
		"older than reuse_for (1ms)": {func(l *lab) { l.config += "reuse_for: 1ms" }, []string{"base", "tuned"}},
		"by a wrong clock":           {postdate, []string{"base", "tuned"}},
		"no longer in the cache":     {remove("cache/dumps/*"), []string{"base"}},
		"positions.bin is missing":   {remove("results/measurements/*/*.positions.bin"), []string{"base", "tuned"}},
	} {
		t.Run(reason, func(t *testing.T) {
			l := newLab(t)
			l.run()
			test.change(l)
			l.run()
			assert.Equal(t, test.passes, l.passes)
			assert.Contains(t, l.output.String(), reason)
		})
	}
}

func TestCandFindsItsReferenceByKey(t *testing.T) {
	l := newLab(t)
	record := l.run("cand")
	assert.Equal(t, []string{"cand tuned skipped"}, summary(record))
	assert.Equal(t, "run `census run ref` first", record.Results[0].Problem.Next)
	assert.Equal(t, evidence.VerdictError, record.Verdict)

	l.run("ref")
	assert.Equal(t, []string{"cand tuned ok"}, summary(l.run("cand")))
	l.write("base.bin", "1.2")
	assert.Contains(t, l.run("cand").Results[0].Problem.Message, "file.weights changed")
}

func TestAllGoesOnAfterAFailure(t *testing.T) {
	l := newLab(t)
	l.write("base.bin", "1.0 crash")
	l.write("tuned.bin", "1.5 torn")
	record := l.run()
	assert.Equal(t, []string{"verify base ok", "verify tuned failed", "ref base error", "cand tuned skipped"},
		summary(record))
	stored, err := store.Results(l.path("results")).Result(record.Results[2].Key, record.Results[2].Result)
	require.NoError(t, err)
	assert.Equal(t, evidence.CauseGPUFault, stored.Problem.Cause)

	// A failure is a finding and is reused. An error is not.
	assert.Equal(t, []string{"verify base ok*", "verify tuned failed*", "ref base error", "cand tuned skipped"},
		summary(l.run()))
	l.write("base.bin", "1.0")
	assert.Equal(t, "cand tuned ok", summary(l.run())[3])
}

func TestExpectationsNeverMeasureAgain(t *testing.T) {
	l := newLab(t)
	l.write("tuned.bin", "1.5 torn")
	l.run("verify")
	torn := string(store.DigestOf([]byte("1.5 torn")))
	l.edit("base: base.bin", "base: {path: base.bin, sha256: "+torn+"}")
	l.edit("tuned: tuned.bin", "tuned: {path: tuned.bin, accept_verify: "+torn+"}")
	assert.Equal(t, []string{"verify base failed*", "verify tuned ok*"}, summary(l.run("verify")))
	l.write("tuned.bin", "1.6 torn")
	assert.Equal(t, "verify tuned failed", summary(l.run("verify"))[1])
}

func TestPartialResultNeverStandsInForAFullOne(t *testing.T) {
	l := newLab(t)
	l.config += "gates: {kl_mean: {max: 1}}\n"
	quick := run.Options{Quick: true}
	assert.Equal(t, evidence.VerdictProvisional, l.runWith(t.Context(), quick).Verdict)
	assert.Equal(t, evidence.VerdictPass, l.run().Verdict)
	assert.Equal(t, []string{"tuned"}, l.passes)
	assert.Equal(t, allReused, summary(l.runWith(t.Context(), quick)))
}

func TestQuickReusesOnlyAPartialResultThatStoppedOnItsGates(t *testing.T) {
	l := newLab(t)
	l.config += "gates: {kl_mean: {max: 1}}\n"
	quick := run.Options{Quick: true}
	l.runWith(t.Context(), quick)
	again := l.runWith(t.Context(), quick)
	assert.Equal(t, allReused, summary(again))
	assert.Equal(t, evidence.VerdictProvisional, again.Verdict)

	for _, gates := range []string{"{max: 0.9}", "{min: 0.9}"} {
		l.config = labConfig + "gates: {kl_mean: " + gates + "}\n"
		l.runWith(t.Context(), quick)
		assert.Equal(t, []string{"tuned"}, l.passes, gates)
		assert.Contains(t, l.output.String(), "the partial result stopped on other gates")
	}
	l.config = labConfig
	assert.False(t, l.runWith(t.Context(), quick).Results[3].Partial,
		"with no gate to stop on, a quick pass is a full one")
}

func TestNoNumberFromABrokenJob(t *testing.T) {
	for cause, breakIt := range map[evidence.Cause]func(*lab){
		evidence.CauseNotFinite: func(l *lab) { l.write("base.bin", "NaN") },
		evidence.CauseFileChanged: func(l *lab) {
			l.during = func(context.Context, *engine.Session) { l.write("base.bin", "1.0") }
		},
		evidence.CauseTimeout: func(l *lab) {
			l.write("base.bin", "1.0 1h")
			l.config += "stages: {ppl: {timeout: 20ms}}"
		},
		evidence.CauseStalled: func(l *lab) {
			l.write("base.bin", "1.0 1h")
			l.config += "stages: {ppl: {stall: 20ms}}"
		},
	} {
		l := newLab(t)
		breakIt(l)
		entry := l.run("ref").Results[0]
		assert.Equal(t, cause, entry.Problem.Cause)
		assert.Empty(t, entry.Metrics)
		assert.NoDirExists(t, l.path("cache/dumps"))
	}
}

func TestInterruptedRunResumes(t *testing.T) {
	l := newLab(t)
	ctx, interrupt := context.WithCancel(t.Context())
	l.during = func(_ context.Context, s *engine.Session) {
		if s.Checkpoint.Name == "tuned" {
			interrupt()
		}
	}
	record := l.runWith(ctx, run.Options{})
	assert.True(t, record.Interrupted)
	assert.Equal(t, evidence.CauseInterrupted, record.Results[3].Problem.Cause)
	l.during = nil
	l.run()
	assert.Equal(t, []string{"tuned"}, l.passes)
}

func TestPinnedReferenceMayBeDeleted(t *testing.T) {
	l := newLab(t)
	l.run()
	require.NoError(t, os.Remove(l.path("base.bin")))
	_, err := l.plan(run.Options{})
	require.ErrorContains(t, err, "census.yaml:8: checkpoints.base.path: there is no file")

	l.edit("base: base.bin", "base: {path: base.bin, sha256: "+string(store.DigestOf([]byte("1.0")))+"}")
	l.config += "reuse_for: 1ms\n"
	assert.Equal(t, []string{"verify base ok*", "verify tuned ok", "ref base ok*", "cand tuned ok"}, summary(l.run()))

	l.write("corpus.txt", "other")
	plan, err := l.plan(run.Options{Selectors: []string{"ref"}})
	require.NoError(t, err)
	assert.Equal(t, "skip", plan.DryRun(t.Context()).Jobs[1].Action)
	assert.Equal(t, []string{"ref base skipped"}, summary(l.run("ref")))

	l.edit("path: base.bin,", "path: base.bin, ngram_table: another.bin,")
	_, err = l.plan(run.Options{})
	assert.ErrorContains(t, err, "there is no file", "its results were for other files")
}

func TestVerdictIsNoPassWhereTheRecordIsLost(t *testing.T) {
	l := newLab(t)
	l.config += "gates: {ppl: {max: 100}}\n"
	l.during = func(context.Context, *engine.Session) {
		_ = os.Remove(l.path("results/runs"))
		l.write("results/runs", "")
	}
	plan, err := l.plan(run.Options{})
	require.NoError(t, err)
	record, err := plan.Run(t.Context(), progress.New(&l.output))
	require.Error(t, err)
	assert.Equal(t, evidence.VerdictError, record.Verdict)
	assert.Equal(t, []string{err.Error()}, record.Notices)
}

func TestSecretsStayOutOfEvidence(t *testing.T) {
	l := newLab(t)
	l.config += "knobs: {HALOGEN_API_KEY: hunter2-key}\n"
	l.during = func(_ context.Context, s *engine.Session) {
		_, _ = s.Write([]byte("key is hunter2-key\n"))
		s.Noticef("used hunter2-key")
	}
	l.run()
	files, _ := filepath.Glob(l.path("results/*/*/*"))
	require.NotEmpty(t, files)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NotContains(t, string(content), "hunter2", file)
	}
}

func TestGCIsToldWhichDumpsAreNeeded(t *testing.T) {
	l := newLab(t)
	l.run()
	l.write("base.bin", "1.1")
	l.run()
	neededDumps := func() (dumps []evidence.Digest) {
		cfg, catalog := l.load()
		needed, err := run.NeededDumps(t.Context(), cfg, catalog)
		require.NoError(t, err)
		results, _ := store.Results(cfg.Results).AllResults()
		for _, result := range results {
			if needed(result) {
				dumps = append(dumps, result.Scoring.Dump)
			}
		}
		return dumps
	}
	latest := []evidence.Digest{store.DigestOf([]byte("1.1corpus"))}
	assert.Equal(t, latest, neededDumps())

	// Each of these suits verify, and no more.
	require.NoError(t, os.Remove(l.path("corpus.txt")))
	assert.Equal(t, latest, neededDumps(), "a text that cannot be read may be any")
	l.edit("corpus: corpus.txt\n", "")
	assert.Empty(t, neededDumps())
}

func TestUsageErrors(t *testing.T) {
	l := newLab(t)
	for want, options := range map[string]run.Options{
		`unknown stage "verfy" (did you mean "verify"?)`:    {Selectors: []string{"verfy"}},
		`unknown checkpoint "tund" (did you mean "tuned"?)`: {Only: []string{"tund"}},
		"nothing to run": {Selectors: []string{"ref"}, Only: []string{"tuned"}},
	} {
		_, err := l.plan(options)
		assert.ErrorContains(t, err, want)
	}

	l.edit("tuned.bin", "tunde.bin")
	l.edit("corpus: corpus.txt\n", "")
	l.config += "stages: {cand: {}, ppl: {sqe: 1}}\ngates: {rfe.ppl: {max: 1}}\n"
	_, err := l.plan(run.Options{})
	for _, want := range []string{
		"corpus: ref and cand need a text", `did you mean "tuned.bin"?`, `its settings are under "ppl"`,
		`did you mean "seq"?`, `did you mean "ref"?`,
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestGateThatCouldNeverApplyIsRefused(t *testing.T) {
	for gate, want := range map[string]string{
		"niah-new.hit_rate": `unknown stage "niah-new"`, "ref.kl_mean": "ref has no kl_mean",
		"cand.hit_rate": "cand has no hit_rate",
		"top1":          "top1 is a fraction; write 0.9 for 90%",
		"kl_maen":       `gates.kl_maen: unknown metric "kl_maen" (did you mean "kl_mean"?)`,
	} {
		l := newLab(t)
		l.config += "gates: {" + gate + ": {max: 2}}\n"
		_, err := l.plan(run.Options{})
		assert.ErrorContains(t, err, want)
	}
}

func TestChatCorpusIsNotItsOwnPlainText(t *testing.T) {
	l := newLab(t)
	l.run()
	require.NoError(t, os.Rename(l.path("corpus.txt"), l.path("corpus.jsonl")))
	l.edit("corpus.txt", "corpus.jsonl")
	l.run()
	assert.Equal(t, []string{"base", "tuned"}, l.passes)
}

func TestAcceptNeverGoesBackToAnOlderResult(t *testing.T) {
	l := newLab(t)
	accept := func(names ...string) ([]evidence.Entry, error) {
		plan, err := l.plan(run.Options{})
		require.NoError(t, err)
		return judge.Accept(store.Results(plan.Config.Results), plan.Config.ID(), names)
	}
	drifted := func(by float64) {
		l.drift = by
		require.Equal(t, evidence.VerdictFail,
			l.runWith(t.Context(), run.Options{Selectors: []string{"ref"}, Fresh: true}).Verdict)
		accepted, err := accept()
		require.NoError(t, err)
		assert.Len(t, accepted, 1)
		assert.Equal(t, evidence.VerdictNotJudged, l.run("ref").Verdict)
	}
	l.run("ref")
	l.drift = 0.1
	l.runWith(t.Context(), run.Options{Selectors: []string{"ref"}, Fresh: true})
	l.edit("base:", "renamed:")
	l.edit("reference: base", "reference: renamed")
	drifted(0.2)
	drifted(0.3)

	_, err := accept("renamde")
	assert.ErrorContains(t, err, `did you mean "renamed"?`)
}

func TestHashThatNothingWouldCheckIsRefused(t *testing.T) {
	cfg, err := config.Parse("c.yaml",
		[]byte("engine: bare\nimage: i\ncheckpoints: {a: {path: a, sha256: "+store.DigestOf(nil)+"}}"))
	require.NoError(t, err)
	catalog := stage.Catalog{
		Stages: []stage.Stage{verify.Stage},
		Engines: []engine.Definition{
			{Name: "bare", New: func(*config.Config) engine.Engine { return struct{ engine.Engine }{} }},
		},
		NewRuntimes: new(fakeRuntime).alone,
	}
	assert.ErrorContains(t, catalog.Check(cfg), "checkpoints.a.sha256: engine bare has no verify stage")
}

func TestAcceptVerifyCoversNoOtherShard(t *testing.T) {
	l := newLab(t)
	l.write("tuned.bin", "1.5 torn")
	l.write("tuned.bin.2", "more")
	l.edit("tuned: tuned.bin",
		"tuned: {path: tuned.bin, accept_verify: "+string(store.DigestOf([]byte("1.5 torn")))+"}")
	assert.Equal(t, "verify tuned failed", summary(l.run("verify"))[1])
}
