package llamacpp

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/testhost"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// readCounter notes whether Verify read a file itself.
type readCounter struct {
	engine.Recorder
	read context.CancelFunc
}

func (r readCounter) Progress(string, int64, int64) { r.read() }

// verifyPath verifies in both ways, alone and in the hashing read, which must agree.
func verifyPath(t *testing.T, path string) model.Verification {
	e := &Engine{}
	files, err := e.Files(config.Checkpoint{Path: config.Path(path)})
	require.NoError(t, err)
	alone, err := e.Verify(t.Context(), &engine.Session{Files: files, Recorder: readCounter{read: func() {}}})
	require.NoError(t, err)

	for _, file := range files {
		sink := e.Scan(file)
		_, err := store.Cache(t.TempDir()).Hash(t.Context(), file.Path, sink)
		require.NoError(t, err)
		require.NoError(t, sink.Close())
	}
	shared, err := e.Verify(t.Context(),
		&engine.Session{Files: files, Recorder: readCounter{read: func() { t.Error("read twice") }}})
	require.NoError(t, err)
	require.Equal(t, alone, shared)
	return shared
}

// checksWith maps the names of the checks that had an outcome to their details.
func checksWith(outcome evidence.Outcome, verification model.Verification) map[string]string {
	details := map[string]string{}
	for _, check := range verification.Checks {
		if check.Outcome == outcome {
			details[check.Name] = check.Detail
		}
	}
	return details
}

func writeShards(t *testing.T, shape toy.Shape, options toy.Options) []string {
	path, err := toy.NewRandom(shape, options).Write(filepath.Join(t.TempDir(), "a b,é:"))
	require.NoError(t, err)
	return gguf.Shards(path)
}

func editFile(t *testing.T, path string, edit func([]byte) []byte) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, edit(content), 0o600))
}

func TestVerifyPassesWhatLlamaWrites(t *testing.T) {
	bin := testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))
	run := func(program string, args ...string) {
		output, err := exec.CommandContext(t.Context(), filepath.Join(bin, program), args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	source, out := writeShards(t, toy.Shape{Layers: 1, Width: 256}, toy.Options{})[0], filepath.Join(t.TempDir(), "out")
	const parameters = 9*256*256 + 3*256
	for name, bits := range map[string]float64{
		"F16": 16, "BF16": 16, "Q8_0": 8.5, "Q4_0": 4.5, "Q4_1": 5, "Q5_0": 5.5, "Q5_1": 6, "Q2_K": 2.625,
		"Q3_K_M": 3.4375,
		"Q4_K_M": 4.5, "Q5_K_S": 5.5, "Q6_K": 6.5625, "IQ4_NL": 4.5, "IQ4_XS": 4.25, "IQ3_S": 3.4375, "TQ1_0": 1.6875,
		"TQ2_0": 2.0625,
	} {
		run("llama-quantize", "--pure", source, out, name, "1")
		verification := verifyPath(t, out)
		assert.Len(t, checksWith(evidence.Pass, verification), 5, "%s: %v", name, verification.Checks)
		assert.InDelta(t, bits, verification.Model.BitsPerWeight, 0.05, name) // norms stay F32
		header, err := gguf.ReadFile(out)
		require.NoError(t, err)
		fileType, _ := header.Metadata.FileType()
		assert.Equal(t, name, fileType.String())
	}

	run("llama-gguf-split", "--no-tensor-first-split", "--split-max-tensors", "6", source, out)
	verification := verifyPath(t, out+"-00001-of-00003.gguf")
	assert.Len(t, checksWith(evidence.Pass, verification), 5, verification.Checks)
	assert.Equal(t, &evidence.Model{
		Architecture: "llama", Parameters: parameters, BitsPerWeight: 32,
		Recipe: &evidence.Recipe{Name: "F32", Bytes: map[string]int64{"F32": 4 * parameters}},
	}, verification.Model)
}

func TestVerifyNamesTheDamage(t *testing.T) {
	replace := func(shard int, old, with string) func(*testing.T, []string) {
		return func(t *testing.T, paths []string) {
			editFile(t, paths[shard], func(b []byte) []byte { return bytes.Replace(b, []byte(old), []byte(with), 1) })
		}
	}
	cut := func(shard int, length int64) func(*testing.T, []string) {
		return func(t *testing.T, paths []string) { require.NoError(t, os.Truncate(paths[shard], length)) }
	}
	for _, test := range []struct {
		check, detail string
		options       toy.Options
		damage        func(t *testing.T, paths []string)
	}{
		{"header", "the file: truncated GGUF file: it is empty", toy.Options{}, cut(0, 0)},
		{"header", "shard 1: truncated", toy.Options{Shards: 3}, cut(0, 500)},
		{"header", "shard 3: not a GGUF file", toy.Options{Shards: 3}, replace(2, "GGUF", "oops")},
		{"header", "names no architecture", toy.Options{}, replace(0, "general.architecture", "general.architectura")},
		{"length", "the file has 100000 bytes", toy.Options{}, cut(0, 100_000)},
		{"length", "shard 2 has 5000 bytes", toy.Options{Shards: 3}, cut(1, 5000)},
		{
			"finite weights", `tensor "output.weight" (F32) has NaN or infinity in 1 of`,
			toy.Options{NaN: true, Shards: 2}, func(*testing.T, []string) {},
		},
		{"tensor table", `"blk.0.attn_k.weight" is listed twice`, toy.Options{}, replace(0, "attn_q", "attn_k")},
		{
			"tensor table", `"blk.0.attn_q.weight" is in shards 1 and 2`, toy.Options{Shards: 2},
			replace(1, "blk.1.attn_q", "blk.0.attn_q"),
		},
		{
			"shards", "the first declares 0", toy.Options{Shards: 2},
			replace(0, "tensors.count\x05\x00\x00\x00\x15", "tensors.count\x05\x00\x00\x00\x00"),
		},
		{"shards", "shard 2 of 3 is missing", toy.Options{Shards: 3}, func(t *testing.T, paths []string) {
			require.NoError(t, os.Remove(paths[1]))
		}},
		{"shards", "shard 2 calls itself shard 3 of 3", toy.Options{Shards: 3}, func(t *testing.T, paths []string) {
			require.NoError(t, os.Rename(paths[2], paths[1]))
		}},
		{"shards", "shard 2 of 2 is missing", toy.Options{Shards: 2}, func(t *testing.T, paths []string) {
			first := paths[0]
			paths[0] = first + ".renamed.gguf"
			require.NoError(t, os.Rename(first, paths[0]))
		}},
	} {
		t.Run(test.detail, func(t *testing.T) {
			paths := writeShards(t, toy.Shape{}, test.options)
			test.damage(t, paths)
			verification := verifyPath(t, paths[0])
			if verification.Model == nil {
				assert.Empty(t, checksWith(evidence.Pass, verification), "part of it was not seen")
			}
			failed := checksWith(evidence.Fail, verification)
			assert.Contains(t, failed[test.check], test.detail)
			assert.Len(t, failed, 1)
		})
	}
}

func TestVerifyDoesNotFailWhatItCannotJudge(t *testing.T) {
	path := writeShards(t, toy.Shape{}, toy.Options{NaN: true})[0]
	header, err := gguf.ReadFile(path)
	require.NoError(t, err)
	editFile(t, path, func(b []byte) []byte {
		b[header.Bytes-12] = 141 // the type of the last tensor, which has the NaN
		return b
	})
	verification := verifyPath(t, path)
	assert.Empty(t, checksWith(evidence.Fail, verification))
	assert.Contains(t, checksWith(evidence.Unchecked, verification)["finite weights"], "type 141")
	assert.Contains(t, checksWith(evidence.Unchecked, verification), "length")

	path = writeShards(t, toy.Shape{}, toy.Options{})[0]
	editFile(t, path, func(b []byte) []byte { return append(b, make([]byte, 100)...) })
	assert.Equal(t, map[string]string{"length": "the file has 100 bytes after its last tensor"},
		checksWith(evidence.Warning, verifyPath(t, path)))
}

func TestVerifyGivesNoVerdictOnWhatItDidNotRead(t *testing.T) {
	verify := func(path string) error {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		files := []model.File{{Role: evidence.RoleWeights, Path: path}}
		_, err := (&Engine{}).Verify(ctx, &engine.Session{Files: files, Recorder: readCounter{read: cancel}})
		return err
	}
	assert.ErrorIs(t, verify(writeShards(t, toy.Shape{}, toy.Options{})[0]), context.Canceled)
	assert.ErrorIs(t, verify(filepath.Join(t.TempDir(), "absent.gguf")), os.ErrNotExist)
	assert.ErrorContains(t, verify(t.TempDir()), "not a regular file")
}

func TestFilesFindsTheShards(t *testing.T) {
	paths := writeShards(t, toy.Shape{}, toy.Options{Shards: 2})
	dir, err := filepath.EvalSymlinks(filepath.Dir(paths[0]))
	require.NoError(t, err)
	// As in the Hub's cache, the shard's name is itself a link.
	require.NoError(t, os.Rename(paths[0], filepath.Join(dir, "blob")))
	require.NoError(t, os.Symlink("blob", paths[0]))
	require.NoError(t, os.Symlink(filepath.Base(paths[0]), filepath.Join(dir, "current.gguf")))

	files, err := (&Engine{}).Files(config.Checkpoint{Path: config.Path(filepath.Join(dir, "current.gguf"))})
	require.NoError(t, err)
	assert.Equal(t, []model.File{
		{
			Role: "weights", Path: filepath.Join(dir, filepath.Base(paths[0])),
		}, {Role: "weights.2", Path: filepath.Join(dir, filepath.Base(paths[1]))},
	}, files)

	_, err = (&Engine{}).Files(config.Checkpoint{Path: config.Path(paths[1])})
	assert.ErrorContains(t, err, "set `path` to "+paths[0])
}
