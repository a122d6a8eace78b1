package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/hubtest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
	"census/harness/tool/inspect"
)

func inspected(t *testing.T, h *testhost.Host, args ...string) (model inspect.Model) {
	t.Helper()
	require.NoError(t,
		json.Unmarshal([]byte(h.Census(append([]string{"inspect", "--json"}, args...)...).Exits(0).Stdout), &model))
	return model
}

func TestInspectExitCodesIgnoreTheVerdict(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	path, err := toy.NewRandom(toy.Shape{}, toy.Options{}).Write(h.Path("m"))
	require.NoError(t, err)
	model := inspected(t, h, "m.gguf", "--ctx", "1m", "--theta", "1000", "--vram", "1MiB")
	assert.EqualValues(t, "degrades", model.Verdict)
	assert.False(t, *model.Memory.Fits)

	for _, mistake := range [][]string{
		{"absent.gguf"}, {"hf://owner"}, {"m.gguf", "--ctx", "-1"}, {"m.gguf", "--vram", "x"},
		{"m.gguf", "--theta", "NaN"},
	} {
		assert.Empty(t, h.Census(append([]string{"inspect"}, mistake...)...).Exits(2).Stdout)
	}
	require.NoError(t, os.Truncate(path, 100_000))
	assert.Contains(t, h.Census("inspect", "m.gguf").Exits(1).Stdout, "DAMAGED")
	require.NoError(t, os.Truncate(path, 100))
	assert.Contains(t, h.Census("inspect", "m.gguf").Exits(1).Stderr, "truncated")
}

func TestInspectPredictsOnlyOnRequest(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	_, err := toy.NewRandom(toy.Shape{}, toy.Options{}).Write(h.Path("m"))
	require.NoError(t, err)
	for _, target := range []string{"m.gguf", "."} {
		assert.NotContains(t, h.Census("inspect", target).Exits(0).Stdout, "γ")
		assert.Contains(t, h.Census("inspect", target, "--predict").Exits(0).Stdout, "γ")
		assert.Contains(t, h.Census("inspect", target, "--theta", "1000").Exits(0).Stdout, "γ")
		assert.Contains(t, h.Census("inspect", target, "--json").Exits(0).Stdout, `"gamma_quant"`)
	}
}

func TestInitWritesAConfigThatRunsAndInspectShowsItsResults(t *testing.T) {
	t.Parallel()
	h := testhost.Podman(t)
	const dir = "my models, [new]: é"
	text := corpus.Text // which init writes as the sample
	require.NoError(t, os.Mkdir(h.Path(dir), 0o755))
	for name, options := range map[string]toy.Options{
		"m-F32": {Context: 1024}, "m-F32-noisy": {Context: 1024, Noise: 0.1, Shards: 2},
	} {
		_, err := toy.NewBigram(text, toy.BigramOptions{Options: options}).Write(h.Path(dir, name))
		require.NoError(t, err)
	}
	assert.Contains(t, h.Census("init", dir).Exits(2).Stderr, "it is a tie")
	image := h.LlamaImage(toolbox.NewestLlama)
	h.Census("init", dir+"/m-F32.gguf", dir, "--preset", "llama.cpp-cpu", "--image", image).Exits(0)
	record := h.Census("run", "all", "--json").Exits(0).Record()
	assert.Equal(t, evidence.VerdictPass, record.Verdict)
	assert.Len(t, record.Results, 10)

	const second = dir + "/m-F32-noisy-00002-of-00002.gguf"
	measured := inspected(t, h, second).Measured
	require.Len(t, measured, 5)
	assert.Positive(t, measured[0].Metrics[evidence.KLMean])
	assert.Contains(t, h.Census("inspect", dir).Exits(0).Stdout, "F32-noisy cand: ok")

	content, err := os.ReadFile(h.Path(second))
	require.NoError(t, err)
	content[len(content)-1]++
	require.NoError(t, os.WriteFile(h.Path(second), content, 0o644))
	assert.Empty(t, inspected(t, h, second).Measured, "results belong to the content, not the name")
}

func TestRunFetchesFromTheHub(t *testing.T) {
	h := testhost.Podman(t)
	text := halogentest.Text(200, 1)
	files := map[string][]byte{"text.txt": []byte(text)}
	for name, noise := range map[string]float64{"m-F32": 0, "m-Q8_0": 0.1} {
		path, err := toy.NewBigram(text, toy.BigramOptions{Options: toy.Options{Noise: noise}}).Write(h.Path(name))
		require.NoError(t, err)
		files[name+".gguf"], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	server := hubtest.New(t, files)
	h.Env = append(h.Env, "HF_ENDPOINT="+server.Site.URL, "HF_HUB_CACHE="+server.Cache)
	h.Write("census.yaml", "engine: llama.cpp\nimage: "+h.LlamaImage(toolbox.NewestLlama)+
		"\ncorpus: {path: '"+server.Site.URL+"/acme/toy/resolve/main/text.txt?key=secret', sha256: "+
		string(store.DigestOf([]byte(text)))+"}"+
		"\nreference: base\ncheckpoints: {base: hf://acme/toy/m-F32.gguf, quants: hf://acme/toy/*.gguf}\n")

	assert.NotContains(t, h.Census("run", "verify", "ref", "cand", "--dry-run").Exits(0).Stdout, "secret")
	assert.Zero(t, server.Sent.Load())
	first := h.Census("run", "verify", "ref", "cand", "--json").Exits(0)
	assert.NotContains(t, first.Stdout+first.Stderr, "secret")
	require.Len(t, first.Record().Results, 4)
	assert.Equal(t, "Q8_0", first.Record().Results[3].Checkpoint)
	assert.Len(t, inspected(t, h, "hf://acme/toy/m-Q8_0.gguf").Measured, 2)

	server.Sent.Store(0)
	for _, result := range h.Census("run", "verify", "ref", "cand", "--json").Exits(0).Record().Results {
		assert.True(t, result.Reused)
	}
	assert.Zero(t, server.Sent.Load())
}

func TestInspectAsksHalogenAboutItsOwnFormat(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	c.Census("run", "verify").Exits(0)
	model := inspected(t, c.Host, halogentest.Model(halogentest.Reference))
	assert.Contains(t, model.Architecture, "flash-next")
	assert.NotEmpty(t, model.TensorTypes)
	assert.Nil(t, model.Prediction)
	assert.Len(t, model.Measured, 1)

	require.NoError(t, os.Remove(c.Path("census.yaml")))
	assert.Contains(t, c.Census("inspect", "models", "--image", c.Image).Exits(0).Stdout, halogentest.Candidate)
	assert.Empty(t, c.Containers())
}
