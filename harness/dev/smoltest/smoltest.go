// Package smoltest gives tests a real model.
package smoltest

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence/store"
	"census/harness/source/hub"
	"census/harness/tool/demo/smol"
)

// Model is the path of SmolLM2-135M-Instruct in F16. It is the demo's copy, so leave it as it is.
// Where the Hub cannot be reached the test is skipped, or with CI=true fails.
func Model(t testing.TB) string {
	t.Helper()
	testhost.Slow(t)
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	dir, err := store.Cache(filepath.Join(cache, "census")).Dir("demo")
	require.NoError(t, err)
	return fetched(t, func() (string, error) { return smol.Fetch(t.Context(), dir, nil) })
}

// Folder is the same model as its publisher's safetensors.
func Folder(t testing.TB) string {
	t.Helper()
	testhost.Slow(t)
	return fetched(t, func() (string, error) { return smol.Folder(t.Context(), nil) })
}

func fetched(t testing.TB, fetch func() (string, error)) string {
	t.Helper()
	path, err := fetch()
	if errors.Is(err, hub.ErrUnreachable) && os.Getenv("CI") != "true" {
		t.Skipf("no real model: %v", err)
	}
	require.NoError(t, err)
	return path
}
