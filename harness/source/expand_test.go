package source

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/model"
	"census/harness/tool/demo/toy"
)

var formatsOf = map[string][]model.Format{
	"llama.cpp": {model.GGUF}, "halogen": {model.HGN, model.GGUF}, "openai": {model.GGUF, model.Folder},
	"vllm": {model.Safetensors},
}

func parse(t testing.TB, dir, engine, settings string) *config.Config {
	cfg, err := config.Parse(filepath.Join(dir, "census.yaml"),
		fmt.Appendf(nil, "engine: %s\nimage: i\ncache: cache\n%s", engine, settings))
	require.NoError(t, err)
	require.NoError(t, cfg.Err())
	return cfg
}

func expand(t testing.TB, dir, engine, settings string) (*config.Config, []string) {
	cfg := parse(t, dir, engine, settings)
	notices, err := Expand(t.Context(), cfg, forAll(formatsOf[cfg.Engine]))
	require.NoError(t, err)
	return cfg, notices
}

func namesOf(cfg *config.Config) (names []string) {
	for _, checkpoint := range cfg.Checkpoints {
		names = append(names, checkpoint.Name)
	}
	return names
}

func write(t testing.TB, path string, content []byte, age time.Duration) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, content, 0o644))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
}

func touch(t testing.TB, dir string, names ...string) string {
	for _, name := range names {
		write(t, filepath.Join(dir, name), []byte(name), time.Hour)
	}
	return dir
}

const sweep = "reference: ref\ncheckpoints: {ref: m-F16.gguf, all: '*'}"

func TestNames(t *testing.T) {
	for _, test := range []struct{ reference, pattern, files, want string }{
		{"m-F16.gguf", "*", "m-Q4_K_M.gguf m-Q4_K_S.gguf", "Q4_K_M Q4_K_S"},
		{"", "*", "Llama-3.1-8B.Q4_K_M.gguf Llama-3.1-8B.Q4_0.gguf Llama-3.1-8B.IQ2_XXS.GGUF", "Q4_K_M Q4_0 IQ2_XXS"},
		{"", "*", "my_model_q4_k_m.gguf", "q4_k_m"},
		{"", "*", "m-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"},
		{"base-BF16.gguf", "*", "m-Q8_0.gguf Q6/m-Q6_K-00001-of-00003.gguf", "Q8_0 Q6_K"},
		{"m-F16.gguf", "*", "m-Q8_0.gguf m-Q8_0-imat.gguf other-Q8_0.gguf", "Q8_0 Q8_0-imat other-Q8_0"},
		{"", "*", "m-Q4_0.gguf m-Q8_0.gguf draft-Q8_0.gguf", "Q4_0 Q8_0 draft-Q8_0"},
		{"", "*", "m-a-Q4_0.gguf m-a-Q8_0.gguf m-b-Q4_0.gguf m-b-Q8_0.gguf", "a-Q4_0 a-Q8_0 b-Q4_0 b-Q8_0"},
		{"", "*", "tune-v1.5-Q4_0.gguf tune-v1.6-Q4_0.gguf", "v1.5-Q4_0 v1.6-Q4_0"},
		{"", "step_*.gguf", "step_100.gguf", "100"},
		{"", "*", "step_100.gguf step_150.gguf", "100 150"},
		{"", "*", "model.gguf", "model"},
		{"v2.hgn", "*", "v2-abliterated.hgn", "abliterated"},
		{"", "*", "/r/a/model.gguf /r/b/model.gguf", "a b"},
		{"", "*", "/r/a/m-Q4_0.gguf /r/b/m-Q4_0.gguf /r/b/m-Q8_0.gguf", "a-Q4_0 b-Q4_0 Q8_0"},
		{"", "*", "/r/m.gguf /r/m.hgn", "m.gguf m.hgn"},
		{"", "*", "m-\x1b[2J.gguf m-.gguf", `\x1b[2J m`},
	} {
		var models []Model
		for file := range strings.FieldsSeq(test.files) {
			models = append(models, Model{Path: file})
		}
		assert.Equal(t, test.want, strings.Join(Names(models, test.reference, test.pattern), " "), test.files)
	}
}

func FuzzNames(f *testing.F) {
	f.Add("/a/m-Q4_K_M.gguf", "/b/m-Q4_K_M-00001-of-00002.gguf", "m.gguf")
	f.Fuzz(func(t *testing.T, a, b, reference string) {
		assert.Len(t, Names([]Model{{Path: a}, {Path: b}}, reference, "*"), 2)
	})
}

func TestTag(t *testing.T) {
	for file, want := range map[string]string{
		"m-bf16.gguf": "BF16", "m.fp16.gguf": "F16", "m-Q4_K_S.gguf": "Q4_K_S", "m-IQ4_XS.gguf": "IQ4_XS",
		"m_TQ1_0.gguf":     "TQ1_0",
		"m-MXFP4_MOE.gguf": "MXFP4_MOE", "Q4_K_M-from-F16.gguf": "Q4_K_M", "Q8_0/model.gguf": "", "seq4_0.gguf": "",
		"F160.gguf": "",
	} {
		assert.Equal(t, want, Tag(file), file)
	}
}

func TestGlobGivesARowAModel(t *testing.T) {
	dir := touch(t, filepath.Join(t.TempDir(), "[new] é*"), "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q5_0.GGUF",
		"m-imatrix-IQ1_S.gguf",
		"m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf", "sub/m-Q2_K.gguf",
		"mmproj-m-F16.gguf", "m.imatrix.gguf", "README.md", "._m-Q4_K_M.gguf", "m-Q6_K.gguf.part")
	require.NoError(t, os.Symlink("m-F16.gguf", filepath.Join(dir, "latest.gguf")))
	projector := binary.LittleEndian.AppendUint64([]byte("GGUF...general.architecture\x08\x00\x00\x00"), 4)
	write(t, filepath.Join(dir, "eyes.gguf"), append(projector, "clip"...), time.Hour)

	cfg, notices := expand(t, dir, "llama.cpp",
		"reference: ref\ncheckpoints: {ref: m-F16.gguf, all: {path: '*', n-gpu-layers: 3}}")
	require.NoError(t, cfg.Err())
	assert.Empty(t, notices)
	assert.Equal(t, []string{"ref", "Q4_K_M", "Q5_0", "Q8_0", "imatrix-IQ1_S"}, namesOf(cfg))
	assert.EqualValues(t, filepath.Join(dir, "m-Q8_0-00001-of-00002.gguf"), cfg.Checkpoints[3].Path)
	assert.Equal(t, "3", cfg.Checkpoints[3].Knobs["n-gpu-layers"])

	for checkpoints, want := range map[string][]string{
		"all: '**/*{q2,q4}*.gguf'":             {"ref", "Q4_K_M", "Q2_K"},
		"mine: m-Q4_K_M.gguf, all: 'm-Q[45]*'": {"ref", "mine", "Q5_0"},
		"Q5_0: elsewhere.gguf, all: 'm-Q5*'":   {"ref", "Q5_0", "all-Q5_0"},
		"a: 'm-Q4*', b: 'sub/*'":               {"ref", "a-Q4_K_M", "b-Q2_K"},
	} {
		cfg, _ := expand(t, dir, "llama.cpp", "reference: ref\ncheckpoints: {ref: '*m-F16.gguf', "+checkpoints+"}")
		require.NoError(t, cfg.Err())
		assert.Equal(t, want, namesOf(cfg))
	}
}

func TestEachEngineHasItsOwnModels(t *testing.T) {
	dir := touch(t, t.TempDir(), "m-F16.gguf", "m-a.hgn", "m-a.overlay.hgn", "qwen38-flash-next-ngram.hgn",
		"m-awq/config.json", "logs/x")
	for engine, want := range map[string][]string{
		"halogen": {"ref", "a"}, "openai": {"ref", "awq"}, "llama.cpp": {"ref"},
	} {
		cfg, notices := expand(t, dir, engine, sweep)
		assert.Equal(t, want, namesOf(cfg))
		assert.Len(t, notices, 2-len(want))
	}
}

func TestAFileIsNoGlob(t *testing.T) {
	dir := touch(t, t.TempDir(), "m[1].gguf", "m1.gguf", "m[.gguf")
	cfg, _ := expand(t, dir, "llama.cpp",
		"reference: gone\ncheckpoints: {a: 'm[1].gguf', b: 'm[.gguf', gone: {path: 'x[1].gguf', sha256: "+
			strings.Repeat("a", 64)+"}}")
	require.NoError(t, cfg.Err())
	assert.Equal(t, []string{"a", "b", "gone"}, namesOf(cfg))
	assert.EqualValues(t, filepath.Join(dir, "m[1].gguf"), cfg.Checkpoints[0].Path)
}

func TestMistakesAreReportedTogether(t *testing.T) {
	dir := touch(t, t.TempDir(), "a.gguf", "b.gguf")
	cfg, _ := expand(t, dir, "llama.cpp", `reference: ref
checkpoints:
  ref: '*.gguf'
  none: 'z*.gguf'
  open: 'a[.gguf'
  hashed: {path: 'a*', sha256: `+strings.Repeat("a", 64)+`}
  web: https://example.test/a.gguf?key=secret
  short: hf://owner`)
	require.Error(t, cfg.Err())
	for _, want := range []string{
		":6: checkpoints.ref.path: the reference is one model and this matches 2",
		":7: checkpoints.none.path: no model (.gguf) matches",
		":8: checkpoints.open.path: " + dir + "/a[.gguf is neither",
		":9: checkpoints.hashed.sha256: a hash names one file",
		":10: checkpoints.web.path: a checkpoint is a local path or hf://",
		`:11: checkpoints.short.path: "hf://owner" is not an address`,
	} {
		assert.ErrorContains(t, cfg.Err(), want)
	}
}

func toyFile(t *testing.T) []byte {
	path, err := toy.NewRandom(toy.Shape{}, toy.Options{}).Write(filepath.Join(t.TempDir(), "toy"))
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func TestUnfinishedFilesWaitAndTruncatedOnesDoNot(t *testing.T) {
	whole := toyFile(t)
	hgn := binary.LittleEndian.AppendUint64(append([]byte("HGN1"), make([]byte, 28)...), 5000)
	for name, content := range map[string][]byte{
		"m-Q4_0.gguf": whole[:len(whole)/2], "m-Q4_1.gguf": whole[:100], "m-Q5_0.gguf": {},
		"m-Q5_1.gguf":                make([]byte, 999),
		"m-Q8_0-00001-of-00002.gguf": whole, "m-Q6_K-00002-of-00002.gguf": whole, "m-a.hgn": hgn,
	} {
		for age, rows := range map[time.Duration]int{time.Minute: 2, -time.Minute: 2, time.Hour: 3, -time.Hour: 3} {
			dir := t.TempDir()
			write(t, filepath.Join(dir, "m-whole.gguf"), whole, time.Minute)
			write(t, filepath.Join(dir, name), content, age)
			cfg, notices := expand(t, dir, "halogen", sweep)
			assert.Len(t, cfg.Checkpoints, rows, "%s after %s", name, age)
			assert.Equal(t, rows == 2, strings.Contains(strings.Join(notices, ""), "is still being written"))
		}
	}
}

func TestAFileThatChangesIsUnfinished(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.gguf")
	write(t, path, toyFile(t), 0)
	seen := localModel(path)
	write(t, path, append(toyFile(t), 0), 0)
	unfinished, err := beingWritten(t.Context(), []Model{seen, localModel(path)})
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false}, unfinished)
}

func TestAFileHeldOpenIsUnfinished(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("leases are Linux's")
	}
	dir := t.TempDir()
	write(t, filepath.Join(dir, "m-Q4_0.gguf"), toyFile(t), time.Minute)
	writer, err := os.OpenFile(filepath.Join(dir, "m-Q4_0.gguf"), os.O_WRONLY, 0)
	require.NoError(t, err)
	cfg, _ := expand(t, dir, "llama.cpp", sweep)
	assert.Equal(t, []string{"ref"}, namesOf(cfg))
	require.NoError(t, writer.Close())
	cfg, _ = expand(t, dir, "llama.cpp", sweep)
	assert.Equal(t, []string{"ref", "Q4_0"}, namesOf(cfg))
}

func BenchmarkExpand300(b *testing.B) {
	dir := b.TempDir()
	for i := range 300 {
		touch(b, dir, fmt.Sprintf("Llama-3.1-8B-tune%d-Q4_K_M.gguf", i))
	}
	for b.Loop() {
		cfg, _ := expand(b, dir, "llama.cpp", sweep)
		require.Len(b, cfg.Checkpoints, 301)
	}
}

func forAll(formats []model.Format) func(config.Checkpoint) []model.Format {
	return func(config.Checkpoint) []model.Format { return formats }
}
