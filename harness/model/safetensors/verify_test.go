package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/safetensors"
	"census/harness/tool/demo/toy"
)

const second = "model-00002-of-00003.safetensors"

func folder(t *testing.T, options toy.Options) string {
	dir := t.TempDir()
	require.NoError(t, toy.NewRandom(toy.Shape{}, options).WriteFolder(dir))
	return dir
}

func verify(t *testing.T, dir string) (verification model.Verification, failures string) {
	files, err := safetensors.Files(dir)
	require.NoError(t, err)
	verification, err = safetensors.NewVerifier().Verify(t.Context(), files, func(string, int64, int64) {})
	require.NoError(t, err)
	for _, check := range verification.Checks {
		if check.Outcome == evidence.Fail {
			failures += check.Name + ": " + check.Detail + "\n"
		}
	}
	return verification, failures
}

func change(t *testing.T, dir, name string, edit func([]byte) []byte) {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), edit(content), 0o600))
}

func to(content string) func([]byte) []byte { return func([]byte) []byte { return []byte(content) } }

func TestASoundFolderPassesWhateverLiesBesideIt(t *testing.T) {
	dir := folder(t, toy.Options{Shards: 3})
	for _, stray := range []string{
		"consolidated.safetensors", "adapter.safetensors", "pytorch_model.bin", "README.md",
	} {
		change(t, dir, stray, to("not weights"))
	}
	verification, failures := verify(t, filepath.Join(dir, second))
	assert.Empty(t, failures)
	assert.Equal(t, []evidence.Zeros{{Tensor: "lm_head.weight", Share: 122.0 / 256}}, verification.Zeros,
		"the toy never says those bytes")
	const parameters = 2*256*64 + 2*7*64*64 + 5*64
	assert.Equal(t, &evidence.Model{
		Architecture: "LlamaForCausalLM", Parameters: parameters, BitsPerWeight: 32,
		Recipe: &evidence.Recipe{Bytes: map[string]int64{"F32": 4 * parameters}},
	}, verification.Model)
}

func TestEachKindOfDamageIsNamed(t *testing.T) {
	nan := binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(math.NaN())))
	swap := func(old, with string) func([]byte) []byte {
		return func(b []byte) []byte { return bytes.Replace(b, []byte(old), []byte(with), 1) }
	}
	for want, damage := range map[string]struct {
		file string
		edit func([]byte) []byte
	}{
		"length: shard 2 has":               {second, func(b []byte) []byte { return b[:len(b)-1] }},
		"4 bytes after its last tensor":     {second, func(b []byte) []byte { return append(b, nan...) }},
		"has NaN or infinity in 1 of":       {second, func(b []byte) []byte { return append(b[:len(b)-4], nan...) }},
		"it ends within its header":         {second, func(b []byte) []byte { return b[:100] }},
		"it has only 0 bytes":               {second, to("")},
		"Git LFS pointer":                   {second, to("version https://git-lfs.github.com/spec/v1\n")},
		"does not start with a JSON header": {second, func(b []byte) []byte { return make([]byte, len(b)) }},
		"past census's limit of 32 MiB":     {second, func(b []byte) []byte { b[4] = 1; return b }},
		"and its shape needs":               {second, swap("F32", "F16")},
		"which lacks it":                    {safetensors.IndexFile, swap("lm_head", "lm_tail")},
		"index.json cannot be read":         {safetensors.IndexFile, to("{")},
		"config.json cannot be read": {safetensors.ConfigFile, func(b []byte) []byte {
			return append([]byte("\ufeff"), b...)
		}},
		"tokenizer.json is not JSON in UTF-8": {safetensors.TokenizerFile, func(b []byte) []byte {
			return b[:len(b)/2]
		}},
	} {
		dir := folder(t, toy.Options{Shards: 3})
		change(t, dir, damage.file, damage.edit)
		_, failures := verify(t, dir)
		assert.Contains(t, failures, want)
	}
}

func TestAMissingShardFailsWithOrWithoutTheIndex(t *testing.T) {
	dir := folder(t, toy.Options{Shards: 3})
	for removed, want := range [...]string{`shard "` + second + `" is missing`, "only 2 of 3 shards are there"} {
		require.NoError(t, os.Remove(filepath.Join(dir, []string{second, safetensors.IndexFile}[removed])))
		_, failures := verify(t, dir)
		assert.Contains(t, failures, want)
	}
}

func TestEachEngineIsShownTheWeightsThatItWouldLoad(t *testing.T) {
	dir := folder(t, toy.Options{Shards: 2})
	change(t, dir, "model.safetensors", to("saved later"))
	for want, loader := range map[int]safetensors.Loader{
		1: safetensors.SingleFirst, 2: safetensors.ByIndex, 3: safetensors.ByName,
	} {
		files, err := safetensors.FilesFor(dir, loader)
		require.NoError(t, err)
		assert.Len(t, model.Shards(files), want)
		index, err := safetensors.Part(files, safetensors.IndexFile)
		require.NoError(t, err)
		assert.Equal(t, want == 2, index != nil, "an index that is not read cannot be stale")
	}
}

func TestAFolderThatLostTheEndOfATurnDiffersFromItsGGUF(t *testing.T) {
	file := gguf.MetadataOf(map[string]any{
		gguf.KeyArchitecture: "gemma3", gguf.KeyTokens: []string{"<eos>", "<end_of_turn>"},
		gguf.KeyChatTemplate:          "{{ '<end_of_turn>' }}",
		"tokenizer.ggml.eos_token_id": uint32(0),
	})
	settings := safetensors.Settings{
		"tokenizer.model":                []byte(`{"vocab": {"<eos>": 0, "<end_of_turn>": 1, "<image>": 2}}`),
		"generation_config.eos_token_id": []byte("[0, 1]"),
	}
	severities := func(candidate model.Format) map[string]evidence.Severity {
		found := map[string]evidence.Severity{}
		for _, difference := range safetensors.CompareWithGGUF(settings, file, candidate) {
			found[difference.Key] = difference.Severity
		}
		return found
	}
	assert.Equal(t, map[string]evidence.Severity{gguf.KeyTokens: evidence.Notable}, severities(model.GGUF),
		"the converter drops a token with no row")
	assert.NotContains(t, severities(model.Safetensors), "generation_config.eos_token_id")
	settings = settings.With("generation_config.eos_token_id", []byte("0"))
	assert.Equal(t, evidence.Breaking, severities(model.Safetensors)["generation_config.eos_token_id"])
}

func TestQuantisedTensorsAreScannedAndCounted(t *testing.T) {
	dir := folder(t, toy.Options{})
	change(t, dir, safetensors.ConfigFile,
		to(`{"model_type": "llama", "time_step_limit": [0, Infinity], "quantization_config": {"bits": 4}}`))
	write := func(fp8, packed byte) {
		change(t, dir, "model.safetensors", to(string(safetensors.Encode([]safetensors.Tensor{
			{Name: "a.weight", DType: "F8_E4M3", Shape: []int64{64, 64}},
			{Name: "b.qweight", DType: "I32", Shape: []int64{64, 32}},
			{Name: "b.qzeros", DType: "I32", Shape: []int64{32, 32}},
		}, [][]byte{
			append(bytes.Repeat([]byte{0x7e}, 4095), fp8), bytes.Repeat([]byte{packed}, 8192), make([]byte, 4096),
		}))))
	}
	write(0xfe, 0x88)
	verification, failures := verify(t, dir)
	assert.Empty(t, failures)
	assert.Empty(t, verification.Zeros, "zero points may be zero")
	assert.EqualValues(t, 64*64+64*32*8, verification.Model.Parameters)

	write(0xff, 0)
	verification, failures = verify(t, dir)
	assert.Contains(t, failures, `"a.weight" (F8_E4M3) has NaN or infinity in 1 of`)
	assert.Equal(t, []evidence.Zeros{{Tensor: "b.qweight", Share: 1, Suspect: true}}, verification.Zeros)
}

func TestWhatIsNoSuchFolderSaysWhatItIs(t *testing.T) {
	for want, names := range map[string][]string{
		"is an adapter":            {"adapter_config.json", "adapter_model.safetensors"},
		"has no config.json":       {"model.safetensors"},
		"has no .safetensors file": {"config.json", "pytorch_model.bin"},
	} {
		dir := t.TempDir()
		for _, name := range names {
			change(t, dir, name, to("{}"))
		}
		_, err := safetensors.Files(dir)
		assert.ErrorContains(t, err, want)
	}
}

func TestKeptSettingsHoldNoPath(t *testing.T) {
	dir := folder(t, toy.Options{})
	change(t, dir, safetensors.ConfigFile,
		to(`{"_name_or_path": "/data/secret", "text_config": {"_name_or_path": "/data/secret", "vocab_size": 9}}`))
	change(t, dir, "tokenizer_config.json",
		to(`{"tokenizer_file": "/data/secret/tokenizer.json", "token": "hf_secret", "other": "/data/secret", "eos_token": "</s>"}`))
	files, err := safetensors.Files(dir)
	require.NoError(t, err)
	kept, err := safetensors.SettingsToKeep(files)
	require.NoError(t, err)
	assert.NotContains(t, string(kept.Content), "secret")
	assert.Contains(t, string(kept.Content), "eos_token")
	assert.Equal(t, 9, kept.Vocabulary)
}

func FuzzRead(f *testing.F) {
	f.Add(safetensors.Encode([]safetensors.Tensor{{Name: "a", DType: "F16", Shape: []int64{2, 1}}},
		[][]byte{make([]byte, 4)}))
	f.Fuzz(func(t *testing.T, file []byte) {
		header, err := safetensors.Read(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			require.ErrorAs(t, err, new(*gguf.FormatError))
			return
		}
		require.GreaterOrEqual(t, header.End(), header.DataOffset)
		for _, tensor := range header.Tensors {
			require.GreaterOrEqual(t, min(tensor.Elements(), tensor.Bytes), int64(0))
		}
	})
}
