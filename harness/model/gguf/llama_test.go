package gguf_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/model/gguf"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// Copying a model makes llama.cpp check each tensor's size and numbers.
func TestLlamaAgreesOnWhereEachTypeKeepsItsFloats(t *testing.T) {
	quantize, dir := filepath.Join(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), "llama-quantize"), t.TempDir()
	path, err := toy.NewBigram("", toy.BigramOptions{}).Write(filepath.Join(dir, "toy"))
	require.NoError(t, err)
	header, err := gguf.ReadFile(path)
	require.NoError(t, err)

	copyWith := func(tensorType gguf.TensorType, block []byte) (log string, err error) {
		tensors := []gguf.Tensor{
			{Name: "output.weight", Type: tensorType, Shape: []int64{256, 32}},
			{Name: "output_norm.weight", Shape: []int64{8}},
		}
		data := [][]byte{bytes.Repeat(block, int(tensorType.Bytes(256*32))/len(block)), make([]byte, 32)}
		var out bytes.Buffer
		require.NoError(t,
			gguf.Write(&out, header.Metadata, tensors, func(i int) ([]byte, error) { return data[i], nil }))
		require.NoError(t, os.WriteFile(path, out.Bytes(), 0o600))
		output, err := exec.CommandContext(t.Context(), quantize, path, filepath.Join(dir, "copy.gguf"), "COPY",
			"1").CombinedOutput()
		return string(output), err
	}
	for _, tensorType := range gguf.KnownTypes() {
		// ggml's check leaves out the first and narrows the second to F32. The others are newer than this build.
		if slices.Contains([]string{"Q8_1", "F64", "Q2_0", "F8_E4M3"}, tensorType.String()) {
			continue
		}
		sound, bad := gguf.Blocks(tensorType)
		log, err := copyWith(tensorType, sound)
		assert.NoError(t, err, "%s: %s", tensorType, log[max(0, len(log)-300):])
		for _, block := range bad {
			log, _ := copyWith(tensorType, block)
			assert.Contains(t, log[max(0, len(log)-300):], "has invalid data", tensorType)
		}
	}
}
