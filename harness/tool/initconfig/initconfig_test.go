package initconfig

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/configs"
	"census/harness/config"
	"census/harness/model/gguf"
	"census/harness/run"
	"census/harness/tool/demo/toy"
	"census/harness/tool/inspect"
	"census/stages"
)

const (
	q4   gguf.TensorType = 2
	q8   gguf.TensorType = 8
	bf16 gguf.TensorType = 30
)

func writeFile(t *testing.T, path string, content []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, content, 0o644))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
}

func writeModel(t *testing.T, path string, kind gguf.TensorType, changes map[string]any) {
	values := map[string]any{
		"general.architecture": "llama", "llama.context_length": uint32(32768), "llama.block_count": uint32(20),
		"llama.embedding_length": uint32(1024), "llama.attention.head_count": uint32(8),
		"tokenizer.ggml.tokens": []string{"a"},
	}
	maps.Copy(values, changes)
	var content bytes.Buffer
	tensors := []gguf.Tensor{{Name: "blk.0.attn_q.weight", Shape: []int64{32, 32}, Type: kind}}
	require.NoError(t, gguf.Write(&content, gguf.MetadataOf(values), tensors, func(int) ([]byte, error) {
		return make([]byte, kind.Bytes(1024)), nil
	}))
	writeFile(t, path, content.Bytes())
}

// start writes a config and has the planner check it. It returns that with its text.
func start(t *testing.T, r Request) (*config.Config, string) {
	t.Helper()
	if r.File == "" {
		r.File = filepath.Join(t.TempDir(), "census.yaml")
	}
	if r.Backend == "" {
		r.Backend = config.NoGPU
	}
	_, err := Write(t.Context(), r)
	require.NoError(t, err)
	cfg, err := config.Load(r.File)
	require.NoError(t, err)
	_, err = run.NewPlan(t.Context(), cfg, stages.Catalog, run.Options{})
	require.NoError(t, err)
	text, err := os.ReadFile(r.File)
	require.NoError(t, err)
	return cfg, string(text)
}

func namesOf(cfg *config.Config) (names []string) {
	for _, checkpoint := range cfg.Checkpoints {
		names = append(names, checkpoint.Name)
	}
	return names
}

func TestTheMostPreciseSoundFileIsTheReference(t *testing.T) {
	dir := t.TempDir()
	for name, kind := range map[string]gguf.TensorType{
		"m-Q4_0.gguf": q4, "Q8/m-Q8_0.gguf": q8, "m-F16.gguf": gguf.F16, "m-BF16.gguf": bf16, "m-F32.gguf": gguf.F32,
	} {
		writeModel(t, filepath.Join(dir, name), kind, nil)
	}
	require.NoError(t, os.Truncate(filepath.Join(dir, "m-F32.gguf"), 2000))
	require.NoError(t, os.Chtimes(filepath.Join(dir, "m-F32.gguf"), time.Time{}, time.Now().Add(-time.Hour)))
	writeModel(t, filepath.Join(dir, "mmproj-F32.gguf"), gguf.F32, nil)
	writeModel(t, filepath.Join(dir, "other-F32.gguf"), gguf.F32,
		map[string]any{"tokenizer.ggml.tokens": []string{"b", "c", "d"}})

	cfg, text := start(t, Request{Targets: []string{dir}, Backend: config.ROCm})
	assert.Equal(t, "BF16", cfg.Reference)
	assert.Equal(t, []string{"BF16", "Q8_0", "F16", "F32", "Q4_0"}, namesOf(cfg))
	assert.Equal(t, config.ROCm, cfg.GPU)
	assert.FileExists(t, string(cfg.Corpora[0].Path))
	for _, want := range []string{
		"full-rocm", "/**/m-*.gguf", "other-F32.gguf is left out", "m-F32.gguf: the file has 2000 bytes",
		"[4096, 16384]",
	} {
		assert.Contains(t, text, want)
	}

	writeModel(t, filepath.Join(dir, "m-other.gguf"), q4, map[string]any{"general.architecture": "qwen2"})
	cfg, text = start(t, Request{Targets: []string{dir}})
	assert.Len(t, cfg.Checkpoints, 5)
	assert.NotContains(t, text, "*", "no glob leaves the stranger out")
}

func TestStagesFitTheContext(t *testing.T) {
	for context, want := range map[uint32][2]string{
		16384: {"seq: 512", "[4096]"}, 4096: {"seq: 512", "[2048]"}, 256: {"seq: 256", "[128]"},
		0: {"seq: 512", "[4096, 16384]"},
	} {
		dir := t.TempDir()
		writeModel(t, filepath.Join(dir, "m.gguf"), q8, map[string]any{"llama.context_length": context})
		_, text := start(t, Request{Targets: []string{dir}, Backend: config.CUDA})
		assert.Contains(t, text, want[0])
		assert.Contains(t, text, want[1])
	}
}

func TestAReferenceTooLargeForTheGPUGetsSomeLayers(t *testing.T) {
	dir := t.TempDir()
	writeModel(t, filepath.Join(dir, "m.gguf"), gguf.F16, nil) // its cache is 1.3 GiB
	for bytes, want := range map[int64]string{1 << 30: "9", 2 << 30: ""} {
		cfg, _ := start(t, Request{Targets: []string{dir}, Backend: config.Vulkan, GPU: func(config.GPU) *inspect.GPU {
			return &inspect.GPU{Bytes: bytes}
		}})
		assert.Equal(t, want, cfg.Checkpoints[0].GPULayers)
	}
}

func TestOddPathsReadBack(t *testing.T) {
	for _, name := range []string{`a: b, #c`, `[new] {x}*?`, `"it's" \n`, "~", "é\n\tè", "null", "$HOME", ".hidden"} {
		home := t.TempDir()
		dir := filepath.Join(home, name)
		writeModel(t, filepath.Join(dir, "m "+name+".gguf"), gguf.F16, nil)
		writeModel(t, filepath.Join(dir, "m "+name+"-Q4_0.gguf"), q4, nil)
		text := filepath.Join(home, name+".txt")
		writeFile(t, text, []byte(strings.Repeat("word ", 100_000)))
		for _, file := range []string{"", filepath.Join(home, "census.yaml"), filepath.Join(dir, "census.yaml")} {
			cfg, written := start(t, Request{Targets: []string{dir}, File: file, Corpus: text})
			assert.Len(t, cfg.Checkpoints, 2, written)
			assert.EqualValues(t, text, cfg.Corpora[0].Path)
			assert.Contains(t, written, "windows: 64")
		}
	}
}

func TestHalogenFolder(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int{
		"v2.hgn": 200, "v2-abliterated.hgn": 190, "ht43.hgn": 100, "qwen38-flash-next-ngram.hgn": 900,
	} {
		writeFile(t, filepath.Join(dir, name), make([]byte, size))
	}
	cfg, _ := start(t, Request{Targets: []string{dir}})
	assert.Equal(t, "halogen", cfg.Engine)
	assert.Equal(t, []string{"v2", "ht43", "abliterated"}, namesOf(cfg))
}

func TestRefusalsWriteNothing(t *testing.T) {
	good, broken, variable := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "${HOME}")
	writeModel(t, filepath.Join(good, "m.gguf"), q8, nil)
	writeModel(t, filepath.Join(variable, "m.gguf"), q8, nil)
	writeFile(t, filepath.Join(broken, "m.gguf"), []byte("<html>"))
	for want, r := range map[string]Request{
		"name a file, a folder": {Targets: []string{"absent"}},
		"is named twice":        {Targets: []string{good, filepath.Join(good, "m.gguf")}},
		"one of the two":        {Targets: []string{good}, Image: "i", Programs: good},
		"no llama-server or":    {Targets: []string{good}, Programs: good},
		"no model (.gguf or":    {Targets: []string{t.TempDir()}},
		"no model (.hgn) in":    {Targets: []string{good}, Preset: "halogen"},
		"looks like a web page": {Targets: []string{broken}},
		"there is no preset":    {Targets: []string{good}, Preset: "lama"},
		"no such file":          {Targets: []string{good}, Corpus: "absent.txt"},
		"takes a local file":    {Targets: []string{good}, Corpus: "https://example.test/a.txt"},
		"cannot spell":          {Targets: []string{variable}},
	} {
		home := t.TempDir()
		r.File, r.Backend = filepath.Join(home, "census.yaml"), config.NoGPU
		_, err := Write(t.Context(), r)
		assert.ErrorContains(t, err, want)
		written, _ := os.ReadDir(home)
		assert.Empty(t, written)
	}
}

func TestNothingIsReplaced(t *testing.T) {
	dir := t.TempDir()
	writeModel(t, filepath.Join(dir, "m.gguf"), q8, nil)
	r := Request{Targets: []string{dir}, File: filepath.Join(dir, "census.yaml"), Backend: config.CUDA}
	name, err := Preset(r)
	require.NoError(t, err)
	assert.Equal(t, "llama.cpp-cuda", name)

	r.Preset = "halogen"
	_, err = Preset(r)
	require.ErrorContains(t, err, "is there already")
	_, err = Write(t.Context(), r)
	require.ErrorContains(t, err, "is there already")
	kept, _ := os.ReadFile(r.File)
	want, _ := configs.Preset(name)
	assert.Equal(t, string(want), string(kept))

	start(t, Request{Targets: []string{dir}, File: filepath.Join(dir, "a.yaml")})
	start(t, Request{Targets: []string{dir}, File: filepath.Join(dir, "b.yaml")})
	writeFile(t, filepath.Join(dir, sampleCorpus), []byte("mine"))
	_, err = Write(t.Context(),
		Request{Targets: []string{dir}, File: filepath.Join(dir, "c.yaml"), Backend: config.NoGPU})
	require.ErrorContains(t, err, sampleCorpus+" is there already")
}

func TestFilesWithAWrongTokenizerStayCandidates(t *testing.T) {
	dir := t.TempDir()
	wrong := map[string]any{"tokenizer.ggml.pre": "falcon"}
	writeModel(t, filepath.Join(dir, "m-F16.gguf"), gguf.F16, nil)
	writeModel(t, filepath.Join(dir, "m-a.gguf"), q8, wrong)
	writeModel(t, filepath.Join(dir, "m-b.gguf"), q8, wrong)
	cfg, _ := start(t, Request{Targets: []string{dir}})
	assert.Equal(t, "F16", cfg.Reference)
	assert.Len(t, cfg.Checkpoints, 3)
}

func TestAShellsGlobMayNameEveryShardAndAProjector(t *testing.T) {
	dir := t.TempDir()
	writeModel(t, filepath.Join(dir, "a.gguf"), gguf.F16, nil)
	writeModel(t, filepath.Join(dir, "mmproj.gguf"), gguf.F16, map[string]any{gguf.KeyArchitecture: "clip"})
	_, err := toy.NewRandom(toy.Shape{}, toy.Options{Shards: 2}).Write(filepath.Join(dir, "b"))
	require.NoError(t, err)
	files, err := filepath.Glob(filepath.Join(dir, "*.gguf"))
	require.NoError(t, err)
	require.Len(t, files, 4)
	cfg, _ := start(t, Request{Targets: files})
	assert.Len(t, cfg.Checkpoints, 2)
}

func TestHalogens27BGetsItsOwnImageAndFiles(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int{"qwen38-27b-ht4.hgn": 200, "qwen38-27b-vision.hgn": 100} {
		writeFile(t, filepath.Join(dir, name), make([]byte, size))
	}
	cfg, _ := start(t, Request{Targets: []string{dir}})
	assert.Contains(t, cfg.Image, ":0.21.0")
	require.Len(t, cfg.Checkpoints, 1)
	assert.Equal(t, "qwen38-27b-ht4.hgn", filepath.Base(string(cfg.Checkpoints[0].Path)))
}

func TestATieForTheReferenceIsTheUsersToSettle(t *testing.T) {
	dir := t.TempDir()
	base := filepath.Join(dir, "the-base-F16.gguf")
	writeModel(t, base, gguf.F16, nil)
	require.NoError(t, os.Symlink(base, filepath.Join(dir, "latest.gguf")))
	start(t, Request{Targets: []string{dir}})

	writeModel(t, filepath.Join(dir, "tuned-BF16.gguf"), bf16, nil)
	_, err := Write(t.Context(), Request{Targets: []string{dir}, File: filepath.Join(t.TempDir(), "census.yaml")})
	require.ErrorContains(t, err, "it is a tie")
	assert.Regexp(t, "tuned-BF16.gguf and .*the-base-F16.gguf", err.Error())
	cfg, _ := start(t, Request{Targets: []string{base, dir}})
	assert.Equal(t, "the-base-F16", cfg.Reference)
}

func TestDepthsFollowTheReference(t *testing.T) {
	dir := t.TempDir()
	writeModel(t, filepath.Join(dir, "m-F16.gguf"), gguf.F16, nil)
	writeModel(t, filepath.Join(dir, "m-short.gguf"), q8, map[string]any{"llama.context_length": uint32(2048)})
	_, text := start(t, Request{Targets: []string{dir}, Backend: config.CUDA})
	assert.Contains(t, text, "[4096, 16384]")
}

func TestPiecesAreRemarkedOn(t *testing.T) {
	dir := t.TempDir()
	writeModel(t, filepath.Join(dir, "m-Q8_0.gguf"), q8, nil)
	writeModel(t, filepath.Join(dir, "m-F16.gguf.part1of2"), gguf.F16, nil)
	writeFile(t, filepath.Join(dir, "m-F16.gguf.part2of2"), nil)
	cfg, text := start(t, Request{Targets: []string{dir}})
	assert.Len(t, cfg.Checkpoints, 1)
	assert.Contains(t, text, "cat m-F16.gguf.part1of2 m-F16.gguf.part2of2 > m-F16.gguf")
}
