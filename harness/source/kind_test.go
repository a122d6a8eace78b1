package source

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
	"census/harness/dev/standin"
	"census/harness/model/gguf"
)

// withLayer is a GGUF file whose one tensor is of that layer.
func withLayer(t *testing.T, architecture string, layer int) []byte {
	var file bytes.Buffer
	metadata := gguf.MetadataOf(map[string]any{gguf.KeyArchitecture: architecture})
	tensors := []gguf.Tensor{{Name: fmt.Sprintf("blk.%d.attn_norm.weight", layer), Shape: []int64{8}}}
	require.NoError(t, gguf.Write(&file, metadata, tensors, func(int) ([]byte, error) { return make([]byte, 32), nil }))
	return file.Bytes()
}

func TestContentSaysWhatIsAModel(t *testing.T) {
	whole, head, blob := withLayer(t, "llama", 0), withLayer(t, "llama", 29), "sha256-"+strings.Repeat("a", 64)
	for _, test := range []struct {
		name    string
		content []byte
		isModel bool
	}{
		{"m-mtp-Q8_0.gguf", whole, true}, {"MTP/m-Q8_0.gguf", whole, true}, {"m.bin", whole, true}, {blob, whole, true},
		{"mtp-m-F16.gguf", whole, false}, {"MTP/m-F32.gguf", head, false},
		{"m-a.gguf", withLayer(t, "eagle3", 0), false},
		{blob + "-partial", whole, false}, {"m.gguf.part", whole, false}, {"m.gguf.old", whole, false},
		{blob, []byte("{{ .Prompt }}"), false}, {blob, withLayer(t, "clip", 0), false},
		{"m", standin.Weights{}.Bytes(), true},
		{"eyes.hgn", standin.Weights{ModelID: "qwen3.8-27b-vision"}.Bytes(), false},
	} {
		dir := t.TempDir()
		write(t, filepath.Join(dir, test.name), test.content, time.Hour)
		found, _ := MatchFolder(dir, formatsOf["halogen"])
		assert.Equal(t, test.isModel, len(found.Models) == 1, test.name)
	}
}

func TestOnTheHubANameSaysWhatIsADraftHead(t *testing.T) {
	hubtest.New(t,
		repository("m-F16.gguf", "m-MTP-Q8_0.gguf", "mtp-m-F16.gguf", "MTP/m-BF16.gguf", "m-dflash-Q8_0.gguf"))
	cfg, _ := expand(t, t.TempDir(), "llama.cpp", "reference: F16\ncheckpoints: {F16: x.gguf, all: 'hf://acme/toy/**'}")
	assert.Equal(t, []string{"F16", "all-F16", "MTP-Q8_0"}, namesOf(cfg))
}

func TestPiecesComeWithTheLineThatJoinsThem(t *testing.T) {
	var pieces []string
	for n := 1; n <= 10; n++ {
		pieces = append(pieces, fmt.Sprintf("m-F32.gguf.part%dof10", n))
	}
	want := "cat " + strings.Join(pieces, " ") + " > m-F32.gguf"
	files := append([]string{"m-F16.gguf", "m-Q8_0.gguf", "m-Q8_0.gguf.part1of2"}, pieces...)
	dir := touch(t, t.TempDir(), files...)
	hubtest.New(t, repository(files...))
	for _, place := range []string{"", "hf://acme/toy/"} {
		_, notices := expand(t, dir, "llama.cpp",
			"reference: ref\ncheckpoints: {ref: m-F16.gguf, all: '"+place+"*.gguf'}")
		require.Len(t, notices, 1)
		assert.Contains(t, notices[0], want)
		cfg, _ := expand(t, dir, "llama.cpp",
			"reference: ref\ncheckpoints: {ref: m-F16.gguf, all: '"+place+"*F32.gguf'}")
		assert.ErrorContains(t, cfg.Err(), want)
	}
	_, err := MatchLocal(filepath.Join(dir, pieces[0]), formatsOf["llama.cpp"])
	assert.ErrorContains(t, err, want)
}
