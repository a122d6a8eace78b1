package ollama

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// addManifest lists layers of these kinds. Each has a hash that repeats the digit.
func addManifest(t *testing.T, store, name, digit string, kinds ...string) (blob string) {
	hash := strings.Repeat(digit, 64)
	var layers []string
	for _, kind := range kinds {
		layers = append(layers,
			fmt.Sprintf(`{"mediaType": "application/vnd.ollama.image.%s", "digest": "sha256:%s"}`, kind, hash))
	}
	path := filepath.Join(store, "manifests", name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(`{"layers": [`+strings.Join(layers, ",")+`]}`), 0o644))
	return filepath.Join(store, "blobs", "sha256-"+hash)
}

func TestNamesLeadToBlobsAndBack(t *testing.T) {
	store := t.TempDir()
	t.Setenv("OLLAMA_MODELS", store)
	_, err := Resolve("ollama://toy")
	require.ErrorContains(t, err, "set OLLAMA_MODELS")

	library := defaultHost + "/library/"
	addManifest(t, store, library+"toy/latest", "1", "model")
	plain := addManifest(t, store, library+"toy/1b-q4_K_M", "1", "template", "model", "projector")
	mine := addManifest(t, store, defaultHost+"/me/toy/v2", "2", "model")
	hosted := addManifest(t, store, "models.test/acme/toy-GGUF/Q8_0", "3", "model")
	for name, want := range map[string]string{
		"toy": plain, "TOY:1b-q4_k_m": plain, "library/toy": plain, "me/toy:v2": mine,
		"models.test/acme/toy-GGUF:Q8_0": hosted,
	} {
		got, err := Resolve("ollama://" + name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	assert.Equal(t, "toy:1b-q4_K_M", NameOf(plain))
	assert.Equal(t, "me/toy:v2", NameOf(mine))
	assert.Equal(t, "sha256-999999999999", NameOf(filepath.Join(store, "blobs", "sha256-"+strings.Repeat("9", 64))))
	assert.Empty(t, NameOf("model.gguf"))

	addManifest(t, store, library+"tuned/latest", "1", "model", "adapter")
	addManifest(t, store, library+"mlx/latest", "4", "tensor", "tensor")
	addManifest(t, store, library+"outside/latest", "/", "model")
	for name, want := range map[string]string{
		"tuned": "has an adapter", "mlx": "not stored as one GGUF", "outside": "not stored as one GGUF",
		"tol": `did you mean "toy:latest"`, "": "there is no model", "../../../x": "there is no model",
	} {
		_, err := Resolve("ollama://" + name)
		assert.ErrorContains(t, err, want)
	}
}
