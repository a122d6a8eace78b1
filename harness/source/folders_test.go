package source

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
	"census/harness/evidence/store"
)

var twoFolders = []string{
	"m/config.json", "m/model.safetensors", "m-AWQ/config.json", "m-AWQ/a.safetensors", "m-AWQ/b.safetensors",
	"m-pickled/config.json", "m-pickled/pytorch_model.bin", "m-Q4_0.gguf",
}

func TestAGlobGivesEachFolderOfSafetensorsOneRow(t *testing.T) {
	dir := touch(t, t.TempDir(), twoFolders...)
	for _, folder := range []string{"m", "m-AWQ"} {
		require.NoError(t, os.Chtimes(filepath.Join(dir, folder), time.Time{}, time.Now().Add(-time.Hour)))
	}
	hubtest.New(t, repository(twoFolders...))
	for _, paths := range []string{
		"ref: m, all: '*'", "ref: m/model.safetensors, all: '**/*.safetensors'",
		"ref: hf://acme/toy/m, all: 'hf://acme/toy/*'",
	} {
		cfg, _ := expand(t, dir, "vllm", "reference: ref\ncheckpoints: {"+paths+"}")
		require.NoError(t, cfg.Err())
		assert.Equal(t, []string{"ref", "AWQ"}, namesOf(cfg), paths)
	}
}

func TestOnlyWhatAnEngineReadsOfARepositoryIsDownloaded(t *testing.T) {
	hubtest.New(t, repository("config.json", "model.safetensors", "consolidated.safetensors", "tokenizer.json",
		"pytorch_model.bin", "onnx/config.json", "onnx/model.onnx", "README.md"))
	cfg, _ := expand(t, t.TempDir(), "vllm", "checkpoints: {m: hf://acme/toy}")
	local, err := Fetch(t.Context(), cfg, formatsOf[cfg.Engine], cfg.Checkpoints[0], nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"config.json", "model.safetensors", "tokenizer.json"}, filesBelow(t, string(local.Path)))
	assert.EqualValues(t, store.DigestOf([]byte("model.safetensors")),
		local.HubSHA256[filepath.Join(string(local.Path), "model.safetensors")])
}
