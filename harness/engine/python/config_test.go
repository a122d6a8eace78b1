package python_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/evidence/store"
	"census/harness/tool/demo/toy"
	"census/stages"
)

func TestWhatAnEngineWouldDropIsAMistake(t *testing.T) {
	const host = "engine: vllm\nruntime: host\n"
	for settings, want := range map[string]string{
		host + "checkpoints: {a: {path: a, engine: vlm}}":                            `checkpoints.a.engine: unknown engine "vlm" (did you mean "vllm"?)`,
		host + "checkpoints: {a: {path: a, engine: halogen}}":                        "engines vllm and halogen cannot share a config",
		host + "checkpoints: {a: {path: a, runtime: podman}}":                        "checkpoints.a.image: name the image",
		host + "checkpoints: {a: {path: a, engine: mlx, knobs: {dtyp: float32}}}":    `mlx has no such option (did you mean "dtype"?)`,
		host + "checkpoints: {a: {path: a, n-gpu-layers: 3}}":                        "this is llama.cpp's",
		host + "checkpoints: {a: a}\nknobs: {max-model-len: 9}":                      "census sizes the context",
		host + "checkpoints: {a: a}\nknobs: {trust-remote-code: maybe}":              "write `true` to let the checkpoint's own code run",
		host + "checkpoints: {a: a}\ngpu: vulkan":                                    "engine vllm has no back end for vulkan",
		host + "checkpoints: {a: a}\nstages: {ppl: {scorer: llama-perplexity}}":      "has only the built-in scorer",
		host + "checkpoints: {a: {path: a, engine: llama.cpp, knobs: {dtype: f16}}}": "checkpoints.a.knobs.dtype",
	} {
		cfg, err := config.Parse("census.yaml", []byte("corpus: text\n"+settings))
		require.NoError(t, err)
		assert.ErrorContains(t, stages.Catalog.Check(cfg), want)
	}
}

func TestAFoldersShardsAreHeldToTheirHashesAndADryRunShowsItsCommand(t *testing.T) {
	r := newRig(t)
	entry := r.addFolder("base", random(toy.Options{Shards: 2}))
	var hashes []string
	for _, name := range []string{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"} {
		content, err := os.ReadFile(r.Path("base", name))
		require.NoError(t, err)
		hashes = append(hashes, string(store.DigestOf(content)))
	}
	entry["sha256"] = hashes
	r.census("run", "verify").Exits(0)
	assert.Regexp(t, `HF_HUB_OFFLINE=1 .* python3 \S+/census_shim.py`,
		r.census("run", "ref", "--dry-run").Exits(0).Stdout)
	r.census("doctor").Exits(0)
	slices.Reverse(hashes)
	assert.Contains(t, r.census("run", "verify").Exits(1).Stdout, "the SHA-256 of model-00001-of-00002.safetensors is")
}
