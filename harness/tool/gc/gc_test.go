package gc

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

const (
	day       = 24 * time.Hour
	dumpBytes = 1000
	logBytes  = 10
)

type folders struct {
	*config.Config
	t       *testing.T
	results store.Results
	cache   store.Cache
}

func newFolders(t *testing.T) folders {
	cfg, err := config.Parse(filepath.Join(t.TempDir(), "census.yaml"), []byte("cache: cache"))
	require.NoError(t, err)
	return folders{cfg, t, store.Results(cfg.Results), store.Cache(cfg.Cache)}
}

func (f folders) age(path string, days int) {
	then := time.Now().Add(-time.Duration(days) * day)
	require.NoError(f.t, os.Chtimes(path, then, then))
}

func (f folders) dump(name string, days int) evidence.Digest {
	content := []byte(name + strings.Repeat(".", dumpBytes-len(name)))
	digest := store.DigestOf(content)
	require.NoError(f.t, store.WriteFile(f.cache.DumpPath(digest), content, store.Private))
	f.age(f.cache.DumpPath(digest), days)
	return digest
}

// measure stores a reference pass of some days ago, as a run of the given config would.
func (f folders) measure(configID evidence.Digest, name string, days int) *evidence.Result {
	id := store.NewID(time.Now().Add(-time.Duration(days) * day))
	result := &evidence.Result{
		Schema: evidence.Version, ID: id, Key: evidence.Key(name), Scoring: &evidence.Scoring{Dump: f.dump(name, days)},
	}
	require.NoError(f.t, f.results.SaveArtifact(result, evidence.ArtifactLog, make([]byte, logBytes), true))
	require.NoError(f.t, f.results.SaveArtifact(result, evidence.ArtifactPositions, make([]byte, 24), false))
	f.age(f.results.ArtifactPath(result, evidence.ArtifactLog), days)
	require.NoError(f.t, f.results.SaveResult(result))
	entry := evidence.Entry{Stage: evidence.StageRef, Checkpoint: "base", Key: result.Key, Result: id}
	require.NoError(f.t,
		f.results.SaveRun(&evidence.Run{
			Schema: evidence.Version, ID: id, Config: configID, Results: []evidence.Entry{entry},
		}))
	return result
}

func (f folders) dumpPath(result *evidence.Result) string {
	return f.cache.DumpPath(result.Scoring.Dump)
}
func (f folders) logPath(result *evidence.Result) string {
	return f.results.ArtifactPath(result, evidence.ArtifactLog)
}

func (f folders) files() (paths []string) {
	require.NoError(f.t, filepath.Walk(f.Dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// prune checks that a dry run changes nothing and foretells the real one, and that exactly the expected files go.
func (f folders) prune(wanted *evidence.Result, policy Policy, expected ...string) string {
	f.t.Helper()
	needed := func(stored *evidence.Result) bool { return wanted != nil && stored.Key == wanted.Key }
	before := f.files()
	policy.DryRun = true
	foretold, err := Prune(f.Config, needed, policy)
	require.NoError(f.t, err)
	require.Equal(f.t, before, f.files())

	policy.DryRun = false
	report, err := Prune(f.Config, needed, policy)
	require.NoError(f.t, err)
	assert.Equal(f.t, foretold.Removed, report.Removed)
	assert.Equal(f.t, foretold.Spared, report.Spared)
	assert.ElementsMatch(f.t, before, append(f.files(), expected...))
	var text strings.Builder
	require.NoError(f.t, report.Write(&text))
	return text.String()
}

func TestByAge(t *testing.T) {
	f := newFolders(t)
	old, recent := f.measure(f.ID(), "old", 40), f.measure(f.ID(), "recent", 5)
	f.measure(f.ID(), "latest", 1)
	f.prune(nil, Policy{}, f.dumpPath(old), f.logPath(old))
	f.prune(nil, Policy{OlderThan: new(2 * day)}, f.dumpPath(recent), f.logPath(recent))

	reread, err := f.results.Result(old.Key, old.ID)
	require.NoError(t, err)
	assert.NoError(t, f.results.CheckArtifacts(reread), "a result without its log can still be reused")
}

func TestBySizeOldestFirst(t *testing.T) {
	f := newFolders(t)
	oldest := f.measure(f.ID(), "oldest", 3)
	f.measure(f.ID(), "middle", 2)
	f.measure(f.ID(), "latest", 1)
	f.prune(nil, Policy{MaxBytes: new(int64(2 * (dumpBytes + logBytes)))}, f.dumpPath(oldest), f.logPath(oldest))
}

func TestNeededDumpsOutliveEveryLimit(t *testing.T) {
	f := newFolders(t)
	needed, latest := f.measure(f.ID(), "needed", 90), f.measure(f.ID(), "latest", 80)
	said := f.prune(needed, Policy{OlderThan: new(day), MaxBytes: new(int64(0)), AllDumps: true},
		f.logPath(needed), f.logPath(latest))
	assert.Contains(t, said, string(Needed))
	assert.Contains(t, said, "over 0 B because of what must be kept")
}

func TestOtherConfigsKeepTheirDumps(t *testing.T) {
	f := newFolders(t)
	sharesResults, sharesCache := f.measure("another", "theirs", 90), f.dump("elsewhere", 90)
	require.NoError(t, os.WriteFile(filepath.Join(f.cache.DumpsDir(), "notes.txt"), nil, 0o600))

	assert.Contains(t, f.prune(nil, Policy{MaxBytes: new(int64(0))}, f.logPath(sharesResults)), "--all-dumps")
	f.prune(nil, Policy{MaxBytes: new(int64(0)), AllDumps: true}, f.dumpPath(sharesResults),
		f.cache.DumpPath(sharesCache))
}

func TestRunningCensusKeepsItsFiles(t *testing.T) {
	f := newFolders(t)
	digest := f.dump("held", 90)
	held, err := f.cache.HoldDump(t.Context(), digest)
	require.NoError(t, err)
	scratch, err := f.cache.NewScratch("running")
	require.NoError(t, err)
	defer func() { assert.NoError(t, scratch.Close()) }()
	require.NoError(t, os.WriteFile(filepath.Join(scratch.Dir, "dump"), nil, 0o600))
	unnamed := &evidence.Result{ID: "soon", Key: "key"}
	require.NoError(t, f.results.SaveArtifact(unnamed, evidence.ArtifactLog, []byte("log"), true))
	abandoned := filepath.Join(filepath.Dir(scratch.Dir), "killed", "dump")
	require.NoError(t, store.WriteFile(abandoned, []byte("half"), store.Private))

	everything := Policy{MaxBytes: new(int64(0)), AllDumps: true}
	assert.Contains(t, f.prune(nil, everything, abandoned), string(InUse))
	held.Release()
	f.prune(nil, everything, f.cache.DumpPath(digest))
}

func TestSlurmLogsGoOnceTheyAreQuiet(t *testing.T) {
	f := newFolders(t)
	path := func(name string) string { return filepath.Join(string(f.cache), "slurm", "submission", name) }
	for name, days := range map[string]int{"ended.log": 2, "running.log": 0, "plan.json": 2} {
		require.NoError(t, store.WriteFile(path(name), []byte("text"), store.Private))
		f.age(path(name), days)
	}
	f.prune(nil, Policy{MaxBytes: new(int64(0))}, path("ended.log"))
}

func TestOrphansGoOnceTheyAreQuiet(t *testing.T) {
	f := newFolders(t)
	whole := f.measure(f.ID(), "whole", 1)
	require.NoError(t, os.Remove(f.logPath(whole)))
	killed, renamed := store.NewID(time.Now()), store.NewID(time.Now())
	write := func(name string) string {
		path := filepath.Join(filepath.Dir(f.logPath(whole)), name)
		require.NoError(t, os.WriteFile(path, []byte("text"), 0o600))
		f.age(path, 90) // as rsync -a leaves a file that it has just copied
		return path
	}
	orphans := []string{write(killed + ".positions.bin"), write("." + killed + ".json1234567")}
	for _, kept := range []string{renamed + ".json.bak", renamed + ".positions.bin", "my.notes.txt"} {
		write(kept)
	}
	everything := Policy{MaxBytes: new(int64(0))}
	f.prune(nil, everything)

	// A ctime cannot be set back, so the clock goes forward instead.
	inTwoDays := time.Now().Add(2 * day)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(inTwoDays))
		f.t = t
		f.prune(nil, Policy{})
		assert.Contains(t, f.prune(nil, everything, orphans...), "removed orphan")
	})
}

func TestDamagedEvidenceStopsEverything(t *testing.T) {
	f := newFolders(t)
	f.measure(f.ID(), "old", 90)
	latest := f.measure(f.ID(), "latest", 80)
	require.NoError(t, os.WriteFile(f.results.RunPath(latest.ID), []byte("{"), 0o644))
	before := f.files()
	_, err := Prune(f.Config, func(*evidence.Result) bool { return false }, Policy{OlderThan: new(day)})
	require.ErrorContains(t, err, latest.ID)
	assert.Equal(t, before, f.files())
}

func TestNothingThereYet(t *testing.T) {
	assert.Contains(t, newFolders(t).prune(nil, Policy{OlderThan: new(day)}), "freed 0 B")
}
