package comparison

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
)

func small(stages ...evidence.Stage) reporttest.Census {
	return reporttest.Census{Windows: 16, Stages: stages, Checkpoints: []reporttest.Checkpoint{
		{Name: "base", BitsPerWeight: 16}, {Name: "q4", BitsPerWeight: 4.5, KL: 0.05}, {
			Name: "q8", BitsPerWeight: 8.5, KL: 0.001,
		},
	}}
}

func compare(t *testing.T, options Options, sources ...Source) *Comparison {
	t.Helper()
	c, err := new(Library).Compare(sources, options)
	require.NoError(t, err)
	return c
}

func latest(t *testing.T, folder *reporttest.Folder) *Comparison {
	t.Helper()
	return compare(t, Options{}, Source{Folder: folder.Results})
}

// outline gives each table as its rows' labels and stages.
func outline(c *Comparison) []string {
	var tables []string
	for _, table := range c.Tables {
		var rows []string
		for _, row := range table.Rows {
			text := row.Label + ":"
			for _, job := range row.Jobs {
				text += " " + string(job.Stage)
			}
			rows = append(rows, text)
		}
		tables = append(tables, strings.Join(rows, ", "))
	}
	return tables
}

const whole = "base: ref niah verify, q8: cand niah verify, q4: cand niah verify"

func TestRunsOfOneStageJoin(t *testing.T) {
	folder := reporttest.New(t)
	ref, cand := folder.Run(small("ref")), folder.Run(small("cand"))
	folder.Run(small("verify"))
	folder.Run(small("niah"))
	assert.Equal(t, []string{whole}, outline(latest(t, folder)))

	named := compare(t, Options{}, Source{folder.Results, ref.ID}, Source{folder.Results, cand.ID})
	assert.Equal(t, []string{"base: ref, q8: cand, q4: cand"}, outline(named))
	assert.Equal(t, evidence.VerdictPass, named.Tables[0].Rows[0].Verdict)
}

func TestARunDatedByAWrongClockHidesNoLaterOne(t *testing.T) {
	folder := reporttest.New(t)
	folder.Now = time.Now().AddDate(10, 0, 0)
	wrong := folder.Run(small())
	folder.Now = time.Now().AddDate(0, 0, -10)
	later := folder.Run(small())
	assert.Less(t, latest(t, folder).Tables[0].Rows[0].Jobs[0].Result, wrong.ID)

	history, err := new(Library).History([]Source{{Folder: folder.Results}}, nil, 1)
	require.NoError(t, err)
	assert.Equal(t, later.ID, history.Series[0].Steps[0].Run)
}

func TestRecordsOfOneJobJoin(t *testing.T) {
	folder := reporttest.New(t)
	run := folder.Measure(small())
	for _, entry := range run.Results {
		job := *run
		job.ID, job.Results = entry.Result, []evidence.Entry{entry}
		require.NoError(t, folder.SaveRun(&job))
	}
	assert.Equal(t, []string{whole}, outline(latest(t, folder)))
}

func TestARunOfCandidatesBorrowsItsReference(t *testing.T) {
	folder := reporttest.New(t)
	folder.Run(small("ref"))
	c := OfRun(folder.Results, folder.Run(small("cand")))
	assert.Equal(t, []string{"base: ref, q8: cand, q4: cand"}, outline(c))
	assert.Equal(t, evidence.VerdictNotJudged, c.Tables[0].Rows[0].Verdict)
	assert.Contains(t, c.Tables[0].Rows[1].Intervals, evidence.PPLRatio)
}

func TestResultsOfAKilledRunShowAndDoNotPass(t *testing.T) {
	folder, census := reporttest.New(t), small("cand")
	folder.Run(small())
	census.Checkpoints[1].KL = 0.9
	folder.Measure(census)
	c := latest(t, folder)
	require.Equal(t, []string{whole}, outline(c))
	q4 := c.Tables[0].row("q4")
	assert.Greater(t, q4.Metrics[evidence.KLMean], 0.5)
	assert.Equal(t, evidence.VerdictNotJudged, q4.Verdict)
}

func TestAReplacedFileKeepsNoneOfItsOldResults(t *testing.T) {
	folder, census := reporttest.New(t), small("cand")
	folder.Run(small())
	census.Checkpoints[1].File = "requantised"
	folder.Run(census)
	assert.Equal(t, []string{"base: ref niah verify, q8: cand niah verify, q4: cand"}, outline(latest(t, folder)))
}

func TestAnErrorHidesTheOlderNumberAndAnInterruptionDoesNot(t *testing.T) {
	for cause, hidden := range map[evidence.Cause]bool{evidence.CauseBadInput: true, evidence.CauseInterrupted: false} {
		folder, census := reporttest.New(t), small("cand")
		folder.Run(small())
		census.Edit = func(_ *evidence.Result, e *evidence.Entry) {
			*e = evidence.Entry{
				Stage: e.Stage, Checkpoint: e.Checkpoint, Corpus: e.Corpus, Status: evidence.Error,
				Problem: &evidence.Problem{Cause: cause},
			}
		}
		folder.Run(census)
		c := latest(t, folder)
		require.Len(t, c.Tables, 1)
		_, shown := c.Tables[0].row("q4").Metrics[evidence.KLMean]
		assert.Equal(t, hidden, !shown, cause)
		assert.Equal(t, hidden, c.Tables[0].row("q4").Verdict == evidence.VerdictError, cause)
	}
}

func TestTheEntrysNameAndStatusWin(t *testing.T) {
	folder := reporttest.New(t)
	run := folder.Run(small())
	run.ID += "-again"
	for i := range run.Results {
		if entry := &run.Results[i]; entry.Checkpoint == "q4" {
			entry.Checkpoint, entry.Reused, entry.Status = "tiny", true, evidence.Failed
		}
	}
	require.NoError(t, folder.SaveRun(run))
	c := latest(t, folder)
	assert.Equal(t, []string{strings.Replace(whole, "q4", "tiny", 1)}, outline(c))
	assert.Equal(t, evidence.VerdictFail, c.Tables[0].row("tiny").Verdict)

	history, err := new(Library).History([]Source{{Folder: folder.Results}}, []string{"tiny", "q8"}, 0)
	require.NoError(t, err)
	assert.Len(t, history.Series[0].Steps, 1)
	assert.Len(t, history.Series[1].Steps, 1, "a reused result is no new sample")
}

func TestAPartialPassNeverStandsInForAFullOne(t *testing.T) {
	folder, quick := reporttest.New(t), small("ref", "cand")
	quick.Checkpoints[1].StopAfter = 8
	folder.Run(quick)
	q4 := latest(t, folder).Tables[0].row("q4")
	assert.True(t, q4.Partial)
	assert.False(t, q4.BestForSize)
	assert.Equal(t, evidence.VerdictProvisional, q4.Verdict)

	folder.Run(small("cand"))
	folder.Run(quick)
	assert.False(t, latest(t, folder).Tables[0].row("q4").Partial)

	quick.Checkpoints[1].KL = 1
	folder.Run(quick)
	assert.Equal(t, evidence.VerdictFail, latest(t, folder).Tables[0].row("q4").Verdict,
		"an older pass hides no partial failure")
}

func TestEveryFieldOfTheProtocolSetsApart(t *testing.T) {
	for _, field := range []string{
		"engine", "image", "backend", "gpu_model", "knobs.batch-size", "knobs.new", "corpus", "seq",
	} {
		folder, other := reporttest.New(t), small("ref", "cand")
		other.Protocol = evidence.Fields{field: "other"}
		first, second := folder.Run(small("ref", "cand")), folder.Run(other)
		c := compare(t, Options{}, Source{folder.Results, first.ID}, Source{folder.Results, second.ID})
		require.Len(t, c.Tables, 2, field)
		before := c.Tables[0].Protocol.With(c.Tables[0].Settings[SectionPPL])[field]
		assert.Equal(t, &Apart{1, []evidence.Change{{Field: field, From: before, To: "other"}}}, c.Tables[1].Apart)
	}
}

func TestAnotherReferenceSetsApart(t *testing.T) {
	folder, other := reporttest.New(t), small("ref", "cand")
	other.Checkpoints[0].File, other.Config = "another model", "another config"
	folder.Run(small("ref", "cand"))
	folder.Run(other)
	c := latest(t, folder)
	require.Len(t, c.Tables, 2)
	assert.Equal(t, evidence.FieldDump, c.Tables[1].Apart.Changes[0].Field)
	assert.Len(t, compare(t, Options{Vary: []string{"image"}}, Source{Folder: folder.Results}).Tables, 2)
}

func TestRetrievalUnderAnotherImageJoinsNoRow(t *testing.T) {
	folder, other := reporttest.New(t), small("ref", "cand")
	folder.Run(small("niah"))
	other.Protocol = evidence.Fields{"image": "new"}
	folder.Run(other)
	assert.Equal(t, []string{"base: ref, q8: cand, q4: cand", "base: niah, q8: niah, q4: niah"},
		outline(latest(t, folder)))
}

func TestFoldersOfTwoHosts(t *testing.T) {
	here, there, census := reporttest.New(t), reporttest.New(t), small()
	census.Checkpoints = census.Checkpoints[:2]
	here.Run(census)
	census.Host, there.Now = "bench2", here.Now
	there.Run(census)
	c := compare(t, Options{}, Source{Folder: here.Results}, Source{Folder: there.Results},
		Source{Folder: here.Results})
	require.Equal(t, []string{
		"base @bench1: ref niah verify, base @bench2: ref niah verify, q4 @bench1: cand niah verify, " +
			"q4 @bench2: cand niah verify",
	}, outline(c))
	for _, job := range c.Tables[0].row("q4 @bench2").Jobs {
		assert.Equal(t, "bench2", job.Host.Name)
	}
}

func TestVaryPairsOnlyTheSameTokens(t *testing.T) {
	for typed, field := range map[string]string{"batch-size": "knobs.batch-size", "gpu": "backend", "seq": "seq"} {
		folder, other := reporttest.New(t), small("ref", "cand")
		other.Protocol = evidence.Fields{field: "64"}
		folder.Run(small("ref", "cand"))
		folder.Run(other)
		c := compare(t, Options{Vary: []string{typed}}, Source{Folder: folder.Results})
		require.Len(t, c.Tables, 1, typed)
		require.Len(t, c.Tables[0].Pairs, 3, typed)
		pair := c.Tables[0].Pairs[2]
		assert.Equal(t, "q4 @64", pair.To)
		assert.Equal(t, field != "seq", len(pair.Intervals) > 0, typed)
	}
}

func TestServedModelsNeedNoFiles(t *testing.T) {
	folder, census := reporttest.New(t), small("niah", "api")
	census.Edit = func(r *evidence.Result, _ *evidence.Entry) {
		r.Subject = evidence.Subject{Overrides: evidence.Fields{"model": r.Checkpoint + "-served"}}
		if r.Stage == "api" && r.Checkpoint != "base" {
			r.Protocol[evidence.FieldInput] = "the reference's key"
		}
	}
	folder.Run(census)
	assert.Equal(t, []string{"base: niah api, q4: niah api, q8: niah api"}, outline(latest(t, folder)))
}

func TestUnreadableFilesAreNamedAndHideNothingElse(t *testing.T) {
	folder := reporttest.New(t)
	run := folder.Run(small("ref", "cand"))
	q4, q8 := run.Results[1], run.Results[2]
	damaged := map[string]string{
		folder.ResultPath(q4.Key, q4.Result): `{"schema": 1, "id`,
		folder.ResultPath(q4.Key, "future"):  `{"schema": 2, "metrics": []}`,
		folder.RunPath("empty"):              "",
		strings.TrimSuffix(folder.ResultPath(q8.Key, q8.Result), "json") + "positions.bin": "short",
	}
	for path, content := range damaged {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	c := latest(t, folder)
	assert.Equal(t, []string{"base: ref, q8: cand, q4: cand"}, outline(c))
	assert.Len(t, c.Unreadable, len(damaged))
	for path := range damaged {
		assert.Contains(t, strings.Join(c.Unreadable, "\n"), path)
	}
	assert.Contains(t, strings.Join(c.Unreadable, "\n"), "upgrade census")
	assert.Equal(t, noRecords, c.Tables[0].row("q8").NoInterval)
}

func TestPrunedPassagesAreNoDamage(t *testing.T) {
	folder := reporttest.New(t)
	folder.Run(small("ref", "cand"))
	private, err := filepath.Glob(filepath.Join(string(folder.Results), "*", "*", "*."+evidence.ArtifactPassages))
	require.NoError(t, err)
	for _, path := range private {
		require.NoError(t, os.Remove(path))
	}
	c := compare(t, Options{Passages: true}, Source{Folder: folder.Results})
	assert.Empty(t, c.Unreadable)
	assert.Equal(t, []string{evidence.ArtifactPassages}, c.Tables[0].row("q4").Absent)
}
