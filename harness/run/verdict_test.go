package run_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/report"
	"census/harness/report/comparison"
	"census/harness/report/export"
	"census/harness/run"
	"census/harness/stage"
	"census/stages/niah"
	"census/stages/settings"
)

const klGate = "gates: {kl_mean: {max: 0.15}}\n"

// wholeLab also compares settings and tests retrieval.
func wholeLab(t *testing.T) *lab {
	l := newLab(t)
	l.extra = []stage.Stage{settings.Stage, niah.Stage}
	return l
}

// faultsOf gives each fault as "checkpoint name".
func faultsOf(record *evidence.Run) (faults []string) {
	for _, entry := range record.Entries() {
		for _, fault := range entry.Faults {
			faults = append(faults, entry.Checkpoint+" "+fault.Name)
		}
	}
	return faults
}

func (l *lab) compare() *comparison.Comparison {
	l.tb.Helper()
	c, err := new(comparison.Library).Compare([]comparison.Source{{Folder: store.Results(l.path("results"))}},
		comparison.Options{})
	require.NoError(l.tb, err)
	return c
}

// rows gives each row of `census compare` as "label verdict".
func (l *lab) rows() (rows []string) {
	for _, table := range l.compare().Tables {
		for _, row := range table.Rows {
			rows = append(rows, row.Label+" "+string(row.Verdict))
		}
	}
	return rows
}

// printed is a run's table on one line.
func (l *lab) printed(record *evidence.Run) string {
	var out strings.Builder
	require.NoError(l.tb, report.Run(&out, store.Results(l.path("results")), record))
	return strings.Join(strings.Fields(out.String()), " ")
}

func TestFaultsNeedNoGateAndAcceptMeasuresNothingAgain(t *testing.T) {
	for fault, content := range map[string]string{
		"fake.eos": "1.5 eos=28", "zero_weights": "1.5 zeros", "lost_retrieval": "1.5 hits=4", "dead_model": "6.9",
	} {
		l := wholeLab(t)
		l.write("tuned.bin", content)
		record := l.run()
		assert.Equal(t, []string{"tuned " + fault}, faultsOf(record))
		assert.Equal(t, evidence.VerdictFail, record.Verdict, fault)
		assert.Contains(t, l.printed(record), "`accept: ["+fault+"]`")

		l.edit("tuned: tuned.bin", "tuned: {path: tuned.bin, accept: "+strings.ToUpper(fault)+"}")
		l.config += klGate
		record = l.run()
		assert.Equal(t, evidence.VerdictPass, record.Verdict, fault)
		assert.NotContains(t, l.output.String(), "measuring")
		assert.Contains(t, l.printed(record), "accepted "+fault)
		var csv strings.Builder
		require.NoError(t, report.CSV(&csv, l.compare()))
		assert.Contains(t, csv.String(), ","+fault+",")
	}
}

func TestAcceptCoversOnlyTheFaultThatItNames(t *testing.T) {
	l := wholeLab(t)
	l.write("tuned.bin", "1.5 zeros eos=28")
	l.edit("tuned: tuned.bin", "tuned: {path: tuned.bin, accept: [zero_weights]}")
	assert.Equal(t, evidence.VerdictFail, l.run().Verdict)
	l.edit("zero_weights", "zero_weight")
	_, err := l.plan(run.Options{})
	assert.ErrorContains(t, err, `did you mean "zero_weights"?`)
}

func TestFileFaultsShowInARunOfRefAndCand(t *testing.T) {
	l := wholeLab(t)
	l.write("tuned.bin", "1.5 zeros eos=28")
	assert.ElementsMatch(t, []string{"tuned zero_weights", "tuned fake.eos"}, faultsOf(l.run("ref", "cand")))
}

func TestSettingsOutliveTheReference(t *testing.T) {
	l := wholeLab(t)
	l.config += klGate
	l.edit("base: base.bin", "base: {path: base.bin, sha256: "+string(store.DigestOf([]byte("1.0")))+"}")
	l.run("ref")
	require.NoError(t, os.Remove(l.path("base.bin")))
	assert.Equal(t, evidence.VerdictPass, l.run("cand").Verdict)
	l.write("tuned.bin", "1.5 eos=28")
	assert.Equal(t, []string{"tuned fake.eos"}, faultsOf(l.run("cand")))
}

func TestAReferenceDeletedBeforeItsSettingsWereKeptLetsNothingPass(t *testing.T) {
	l := newLab(t)
	l.config += klGate
	l.edit("base: base.bin", "base: {path: base.bin, sha256: "+string(store.DigestOf([]byte("1.0")))+"}")
	l.run()
	require.NoError(t, os.Remove(l.path("base.bin")))
	l.extra = []stage.Stage{settings.Stage}
	record := l.run()
	assert.Equal(t, evidence.VerdictNotJudged, record.Verdict)
	assert.Contains(t, l.printed(record), "settings were not compared")
	l.edit("tuned: tuned.bin", "tuned: {path: tuned.bin, accept: unknown_settings}")
	assert.Equal(t, evidence.VerdictPass, l.run().Verdict)
}

func TestCandidatesAloneNeedNoReferenceFile(t *testing.T) {
	l := wholeLab(t)
	require.NoError(t, os.Remove(l.path("base.bin")))
	assert.Equal(t, []string{"niah tuned ok"}, summary(l.run("niah-new")))
}

func TestABrokenReferenceTakesTheBlame(t *testing.T) {
	for fault, content := range map[string]string{
		"zero_weights": "1.0 zeros", "dead_model": "6.9", "worse_reference": "4",
	} {
		l := wholeLab(t)
		l.config += klGate
		l.write("base.bin", content)
		l.write("tuned.bin", "1.5 kl=3")
		assert.Equal(t, []string{"base " + fault}, faultsOf(l.run()))
		assert.Equal(t, []string{"base fail", "tuned not judged"}, l.rows(), fault)
		for _, word := range []string{"ref", "cand", "niah-new"} {
			assert.Equal(t, evidence.VerdictFail, l.run(word).Verdict, "%s in run %s", fault, word)
		}
	}
}

func TestZerosThatTheReferenceSharesAreSound(t *testing.T) {
	l := wholeLab(t)
	l.config += klGate
	l.write("base.bin", "1.0 zeros")
	l.write("tuned.bin", "1.5 zeros")
	assert.Equal(t, evidence.VerdictPass, l.run().Verdict)
	assert.Empty(t, faultsOf(l.run("ref")))
}

func TestNotices(t *testing.T) {
	for notice, files := range map[string][3]string{
		"same bytes as the reference":       {"1.0", "1.0", "1.1"},
		"a chat corpus":                     {"5.5", "5.6", "5.7"},
		"the smaller other has only 0.0156": {"1.0", "1.5 kl=0.125 and larger", "1.5 kl=0.015625"},
	} {
		l := wholeLab(t)
		l.config += "  other: other.bin\n" + klGate
		for i, name := range []string{"base", "tuned", "other"} {
			l.write(name+".bin", files[i])
		}
		record := l.run()
		assert.Equal(t, evidence.VerdictPass, record.Verdict)
		assert.Contains(t, l.printed(record), notice)
	}
}

func TestAPassNeedsAGateOnTheCandidatesQuality(t *testing.T) {
	for gates, want := range map[string]evidence.Verdict{
		"{ref.ppl: {max: 50}}": evidence.VerdictNotJudged, "{checks_failed: {max: 0}}": evidence.VerdictNotJudged,
		"{kl_mean: {min: 0}}": evidence.VerdictNotJudged, "{positions: {min: 1}}": evidence.VerdictNotJudged,
		"{ppl: {max: 50}}": evidence.VerdictPass, "{hit_rate: {min: 0.5}}": evidence.VerdictPass,
	} {
		l := wholeLab(t)
		l.write("tuned.bin", "1.5 kl=2.2")
		l.config += "gates: " + gates + "\n"
		assert.Equal(t, want, l.run().Verdict, gates)
		assert.Equal(t, "tuned "+string(want), l.rows()[1], gates)
	}
}

func TestAGateWithoutAResultIsNoPass(t *testing.T) {
	l := wholeLab(t)
	l.write("code.txt", "other text")
	l.edit("corpus: corpus.txt", "corpus: [corpus.txt, code.txt]")
	l.config += "gates: {kl_mean: {max: 1}, hit_rate: {min: 0.5}}\n"
	record := l.runWith(t.Context(), run.Options{Selectors: []string{"ref", "cand"}, Corpora: []string{"code"}})
	assert.Equal(t, evidence.VerdictNotJudged, record.Verdict)
	assert.Contains(t, l.printed(record), "no result for the gate on hit_rate, which `census run niah` measures")
	assert.Equal(t, evidence.VerdictNotJudged, l.run("niah").Verdict, "one corpus has no KL yet")
	assert.Equal(t, evidence.VerdictPass, l.run("ref", "cand").Verdict, "retrieval is stored")

	l.config += "reuse_for: 1ns\n"
	assert.Equal(t, evidence.VerdictNotJudged, l.run("ref", "cand").Verdict, "retrieval is too old to rest a pass on")
}

func TestPoorRetrievalIsNoPassUntilTheReferenceIsKnownToShareIt(t *testing.T) {
	l := wholeLab(t)
	l.config += klGate
	l.write("base.bin", "1.0 hits=1")
	assert.Equal(t, evidence.VerdictPass, l.run("ref", "cand", "niah-new").Verdict, "9 of 9 can be no loss")
	l.write("tuned.bin", "1.5 hits=0")
	assert.Equal(t, evidence.VerdictNotJudged, l.run("cand", "niah-new").Verdict)
	assert.Equal(t, evidence.VerdictNotJudged, l.run("cand").Verdict)
	l.run("niah-cur")
	assert.Equal(t, evidence.VerdictPass, l.run("cand").Verdict)
}

func TestAStoredFailureHoldsInANarrowerRun(t *testing.T) {
	for name, breakIt := range map[string]func(*lab){
		"a wrong hash": func(l *lab) {
			l.edit("tuned: tuned.bin", "tuned: {path: tuned.bin, sha256: "+strings.Repeat("a", 64)+"}")
		},
		"the reference's gate": func(l *lab) { l.edit("gates: {", "gates: {ref.ppl: {max: 2}, ") },
		"lost retrieval":       func(l *lab) { l.write("tuned.bin", "1.5 hits=0") },
		"a failed check":       func(l *lab) { l.write("tuned.bin", "1.5 torn") },
	} {
		l := wholeLab(t)
		l.config += klGate
		breakIt(l)
		require.Equal(t, evidence.VerdictFail, l.run().Verdict, name)
		assert.Equal(t, evidence.VerdictFail, l.run("ref", "cand").Verdict, name)
		assert.Equal(t, evidence.VerdictFail, l.run("cand").Verdict, name)
	}

	l := wholeLab(t)
	l.write("other.bin", "1.5 hits=0")
	l.config += "  other: other.bin\n" + klGate
	l.run()
	assert.Equal(t, evidence.VerdictPass, l.runWith(t.Context(), run.Options{Only: []string{"tuned"}}).Verdict,
		"it is another's failure")
	l.write("other.bin", "1.6")
	assert.Equal(t, evidence.VerdictPass, l.run("cand").Verdict, "it was another file's")
}

func TestSHA256MayListEveryShard(t *testing.T) {
	first := store.DigestOf([]byte("1.5"))
	second := store.DigestOf([]byte("more"))
	wrong := evidence.Digest(strings.Repeat("a", 64))
	for hashes, want := range map[evidence.Digest]string{
		first + ", " + second: "ok", first: "ok", first + ", " + wrong: "failed", first + ", " + second + ", " +
			second: "failed",
	} {
		l := newLab(t)
		l.write("tuned.bin.2", "more")
		l.edit("tuned: tuned.bin", "tuned: {path: tuned.bin, sha256: ["+string(hashes)+"]}")
		assert.Equal(t, "verify tuned "+want, summary(l.run("verify"))[1], hashes)
	}
}

func TestAHubFileThatWentBadInTheCacheFails(t *testing.T) {
	hub := hubtest.New(t, map[string][]byte{"m.gguf": []byte("1.5")})
	l := newLab(t)
	l.edit("tuned.bin", "hf://"+hubtest.Repo+"/m.gguf")
	l.config += klGate
	require.Equal(t, evidence.VerdictPass, l.run().Verdict)
	blobs, _ := filepath.Glob(hub.Cache + "/*/blobs/*")
	require.Len(t, blobs, 1)
	require.NoError(t, os.WriteFile(blobs[0], []byte("1.4"), 0o600))
	record := l.run()
	assert.Equal(t, "verify tuned failed", summary(record)[1])
	assert.Contains(t, record.Results[1].Problem.Message, "but the Hub's is")
}

func TestACachedCommitIsSaidInEveryOutput(t *testing.T) {
	hubtest.New(t, map[string][]byte{"m.gguf": []byte("1.5")})
	l := newLab(t)
	l.edit("tuned.bin", "hf://"+hubtest.Repo+"/m.gguf")
	l.run()
	t.Setenv("HF_HUB_OFFLINE", "1")
	record := l.run()

	const notice = "from the cache"
	assert.Equal(t, 1, strings.Count(l.printed(record), notice))
	var markdown, csv, json, page bytes.Buffer
	c := l.compare()
	require.NoError(t, report.Markdown(&markdown, c, false))
	require.NoError(t, report.CSV(&csv, c))
	require.NoError(t, report.JSON(&json, c))
	require.NoError(t, report.Page(&page, "", c, new(comparison.History)))
	for _, output := range []*bytes.Buffer{&markdown, &csv, &json, &page} {
		assert.Contains(t, output.String(), notice)
	}
	require.NoError(t, export.Textfile(l.path("census.prom"), record))
	gauges, _ := os.ReadFile(l.path("census.prom"))
	assert.Regexp(t, `census_result_cached_commit\{checkpoint="tuned".*\} 1`, string(gauges))
}

func TestChangedEvidenceIsMeasuredAgain(t *testing.T) {
	rewrite := func(l *lab, pattern string, edit func([]byte) []byte) {
		files, _ := filepath.Glob(l.path(pattern))
		require.NotEmpty(t, files)
		for _, file := range files {
			content, err := os.ReadFile(file)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(file, edit(content), 0o600))
		}
	}
	replace := func(old, replacement string) func([]byte) []byte {
		return func(content []byte) []byte { return regexp.MustCompile(old).ReplaceAll(content, []byte(replacement)) }
	}
	const results = "results/measurements/*/*.json"
	for name, test := range map[string]struct {
		change func(*lab)
		passes []string
	}{
		"a digit": {func(l *lab) { rewrite(l, results, replace(`"kl_mean": 2`, `"kl_mean": 0`)) }, []string{"tuned"}},
		"a digit where there is no seal": {func(l *lab) {
			rewrite(l, results, replace(`"seal": "\w+",`, ""))
			rewrite(l, results, replace(`"kl_mean": 2`, `"kl_mean": 0`))
		}, []string{"tuned"}},
		"a byte of the records": {func(l *lab) {
			rewrite(l, "results/measurements/*/*.positions.bin", func(content []byte) []byte {
				content[9]++
				return content
			})
		}, []string{"base", "tuned"}},
		"only line ends and spaces": {func(l *lab) { rewrite(l, results, replace("\n *", "\r\n\t")) }, nil},
		"only the seal":             {func(l *lab) { rewrite(l, results, replace(`"seal": "\w+",`, "")) }, nil},
	} {
		l := newLab(t)
		l.write("tuned.bin", "1.5 kl=2.125")
		l.run()
		test.change(l)
		record := l.run()
		assert.Equal(t, test.passes, l.passes, name)
		assert.InDelta(t, 2.125, record.Results[3].Metrics[evidence.KLMean], 0, name)
		assert.Equal(t, evidence.VerdictNotJudged, record.Verdict, "%s: a damaged baseline is no drift", name)
	}
}

func TestATableShowsThePresent(t *testing.T) {
	onlyOther := run.Options{Only: []string{"other"}}
	for name, test := range map[string]struct {
		change func(*lab)
		rows   []string
	}{
		"a renamed corpus": {func(l *lab) {
			l.edit("corpus: corpus.txt", "corpus: {prose: corpus.txt}")
			l.run()
		}, []string{"other pass", "tuned fail"}},
		"a renamed folder": {func(l *lab) {
			require.NoError(t, os.Rename(l.dir, l.dir+"-moved"))
			l.dir += "-moved"
			l.write("tuned.bin", "1.6 kl=0.1")
			l.run()
		}, []string{"other pass", "tuned pass"}},
		"a deleted checkpoint": {func(l *lab) {
			l.edit("  tuned: tuned.bin\n", "")
			l.runWith(t.Context(), onlyOther)
		}, []string{"other pass"}},
		"a replaced file": {func(l *lab) {
			l.write("other.bin", "1.7")
			l.run("verify")
		}, []string{"tuned fail", "other not judged"}},
		"a replaced file that was not read": {func(l *lab) {
			l.write("other.bin", "1.7")
			l.runWith(t.Context(), run.Options{Only: []string{"tuned"}})
		}, []string{"other not judged", "tuned fail"}},
		"a replaced reference": {func(l *lab) {
			l.write("base.bin", "1.1")
			l.run("ref")
		}, []string{"other not judged", "tuned not judged"}},
		"a looser gate": {func(l *lab) {
			l.edit("0.15", "1")
			l.runWith(t.Context(), onlyOther)
		}, []string{"other pass", "tuned pass"}},
		"a tighter gate": {func(l *lab) {
			l.edit("0.15", "0.001")
			l.run("verify")
		}, []string{"other fail", "tuned fail"}},
	} {
		l := wholeLab(t)
		l.write("tuned.bin", "1.5 kl=0.5")
		l.write("other.bin", "1.5 kl=0.01")
		l.config += "  other: other.bin\n" + klGate
		l.run()
		test.change(l)
		assert.Equal(t, append([]string{"base not judged"}, test.rows...), l.rows(), name)
	}
}

func TestEvidenceHoldsNoSecretAndNoHome(t *testing.T) {
	l := newLab(t)
	t.Setenv("K", "sk-hunter2")
	t.Setenv("MY_API_KEY", "hunter2-too")
	l.edit("image: engine\n", "image: engine\n"+
		`knobs: {HTTPS_PROXY: "http://me:hunter2@proxy:3128", OPENAI_KEY: "${K}", EXTRA: "--with ${MY_API_KEY}"}`+"\n")
	l.during = func(_ context.Context, s *engine.Session) {
		s.Noticef("sk-hunter2 hunter2-too and hunter2 via http://me:hunter2@proxy:3128 from /home/alice/models")
		s.Effective("cache", "/Users/alice/.cache")
	}
	l.run()
	files, _ := filepath.Glob(l.path("results/*/*/*.json"))
	runs, _ := filepath.Glob(l.path("results/runs/*.json"))
	for _, file := range append(files, runs...) {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NotRegexp(t, "hunter2|alice", string(content), file)
	}
}
