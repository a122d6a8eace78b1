package store

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
)

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestHashIsRememberedUntilTheFileChanges(t *testing.T) {
	cache, content := Cache(t.TempDir()), make([]byte, 5<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	path := write(t, filepath.Join(t.TempDir(), "model"), content)
	_, known := cache.KnownHash(path)
	require.False(t, known)

	var shared bytes.Buffer
	hashed, err := cache.Hash(t.Context(), path, &shared)
	require.NoError(t, err)
	assert.Equal(t, DigestOf(content), hashed.SHA256)
	assert.Equal(t, DigestOf(content), DigestOf(shared.Bytes()))
	again, known := cache.KnownHash(path)
	assert.True(t, known)
	assert.Equal(t, hashed, again)

	// The same length and the same mtime, as after rsync --inplace.
	content[100]++
	write(t, path, content)
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Unix(0, hashed.Modified)))
	_, known = cache.KnownHash(path)
	assert.False(t, known)
	assert.ErrorContains(t, hashed.Check(path), "changed while census was using it")
}

func TestDumpIsHeldAndChecked(t *testing.T) {
	cache := Cache(filepath.Join(t.TempDir(), "cache"))
	scratch, err := cache.NewScratch("run")
	require.NoError(t, err)
	dump, err := cache.KeepDump(t.Context(), write(t, filepath.Join(scratch.Dir, "d"), []byte("rows")))
	require.NoError(t, err)
	info, err := os.Stat(string(cache))
	require.NoError(t, err)
	assert.Equal(t, privateDir, info.Mode().Perm())

	removed, err := cache.RemoveDump(dump.SHA256)
	require.NoError(t, err)
	assert.False(t, removed)
	dump.Release()

	write(t, dump.Path, []byte("rotten"))
	_, err = cache.HoldDump(t.Context(), dump.SHA256)
	require.ErrorContains(t, err, "is damaged")
	removed, err = cache.RemoveDump(dump.SHA256)
	require.NoError(t, err)
	assert.True(t, removed)
}

func TestScratchIsAbandonedWithItsLock(t *testing.T) {
	cache := Cache(t.TempDir())
	scratch, err := cache.NewScratch("run")
	require.NoError(t, err)
	assert.Empty(t, cache.AbandonedScratch())
	require.NoError(t, scratch.lock.Close())
	assert.Equal(t, []string{scratch.Dir}, cache.AbandonedScratch())
}

func TestBadFilesHideNoOthers(t *testing.T) {
	results := Results(t.TempDir())
	good := &evidence.Result{Schema: evidence.Version, ID: "good", Key: "k"}
	require.NoError(t, results.SaveArtifact(good, "passages.json", []byte("[]"), true))
	require.NoError(t, results.SaveResult(good))
	write(t, results.ResultPath("k", "cut"), []byte(`{"schema": 1, "id`))
	write(t, results.ResultPath("k", "newer"), []byte(`{"schema": 99, "metrics": []}`))
	write(t, filepath.Join(results.keyDir("k"), ".good.json123"), []byte(`{`))

	all, errs := results.AllResults()
	assert.Equal(t, []*evidence.Result{good}, all)
	require.Len(t, errs, 2)
	assert.ErrorContains(t, errs[0], "cut.json is damaged")
	assert.ErrorContains(t, errs[1], "newer.json has format 99")

	write(t, results.ArtifactPath(good, "passages.json"), []byte("{}"))
	_, err := results.ReadArtifact(good, "passages.json")
	assert.ErrorContains(t, err, "is damaged")
}

func TestFutureDateHidesNothing(t *testing.T) {
	results := Results(t.TempDir())
	future := NewID(time.Now().AddDate(1, 0, 0))
	past := NewID(time.Now().Add(-time.Hour))
	slightlyAhead := NewID(time.Now().Add(time.Minute))
	want := []string{future, past, slightlyAhead}
	for _, id := range want {
		require.NoError(t, results.SaveResult(&evidence.Result{Schema: evidence.Version, ID: id, Key: "k"}))
		require.NoError(t, results.StartSeries("started", "k", id))
		require.NoError(t, results.AcceptBaseline("accepted", "k", id, id))
	}
	ids, err := results.ResultIDs("k")
	require.NoError(t, err)
	assert.Equal(t, want, ids)
	all, errs := results.AllResults()
	require.Empty(t, errs)
	assert.Equal(t, want, []string{all[0].ID, all[1].ID, all[2].ID})
	for series, id := range map[evidence.Key]string{"started": past, "accepted": slightlyAhead} {
		baseline, err := results.Baseline(series)
		require.NoError(t, err)
		assert.Equal(t, id, baseline.Result, series)
	}
}
