package gguf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCompareSettings(t *testing.T) {
	type keys = map[string]any
	settings := func(changes ...keys) Metadata {
		values := keys{
			KeyArchitecture: "x", "x.context_length": uint32(4096), "x.embedding_length": uint32(64),
			"x.block_count":          uint32(2),
			"x.attention.head_count": uint32(2), "x.rope.freq_base": float32(5e5), keyTokenizer: "llama",
			KeyTokens: []string{"a", "b"}, keyScores: []float32{0, -1}, keyTokenTypes: []int32{1, 3},
			"rope_freqs.weight": []float32{1, 32},
		}
		for _, change := range changes {
			maps.Copy(values, change)
		}
		maps.DeleteFunc(values, func(_ string, value any) bool { return value == nil })
		return MetadataOf(values)
	}
	for _, test := range []struct {
		change keys
		// want has the differences that are not harmless.
		want []string
	}{
		{
			keys{
				KeyName: "other", KeyFileType: uint32(7), "quantize.imatrix.file": "i",
				"tokenizer.ggml.padding_token_id": uint32(1), keyPre: "default",
			}, nil,
		},
		{keys{
			"x.attention.head_count_kv": []uint32{2, 2}, "x.attention.key_length": uint32(32),
			"x.rope.dimension_count": int32(32),
			"x.rope.scaling.type":    "none", "x.rope.scaling.factor": float32(8), "x.vocab_size": uint32(2),
			"x.rope.scaling.original_context_length": uint32(4096),
		}, nil},
		{
			keys{"x.rope.freq_base": nil}, []string{
				"fault: x.rope.freq_base is unset (so 10000), and the reference's is 500000",
			},
		},
		{keys{"x.never.heard.of": true}, []string{"fault: x.never.heard.of is true, and the reference's is unset"}},
		{
			keys{"x.rope.scale_linear": float32(2)}, []string{
				"fault: x.rope.scaling.factor is unset (so 2), and the reference's is unset (so 1)",
			},
		},
		{
			keys{"x.attention.head_count": uint32(4)},
			[]string{"fault: x.attention.head_count is 4, and the reference's is 2"},
		},
		{
			keys{"x.context_length": uint32(2048)}, []string{
				"fault: x.context_length is 2048, and the reference's is 4096",
			},
		},
		{
			keys{"x.context_length": uint32(8192)}, []string{
				"notice: x.context_length is 8192, and the reference's is 4096",
			},
		},
		{
			keys{"x.block_count": uint32(3), "x.nextn_predict_layers": uint32(1)},
			[]string{"notice: x.nextn_predict_layers is 1, and the reference's is unset"},
		},
		{
			keys{"rope_freqs.weight": nil}, []string{
				"fault: rope_freqs.weight is unset, and the reference's is a list of 2",
			},
		},
		{
			keys{"rope_freqs.weight": []float32{1, 1}},
			[]string{"fault: rope_freqs.weight is 1 at index 1, and the reference's is 32 at index 1"},
		},
		{keys{"rope_freqs.weight": []float32{1, 32.0001}}, nil},
		{
			keys{"x.context_length": uint32(8192), "x.rope.scaling.original_context_length": uint32(4096)},
			[]string{"notice: x.context_length is 8192, and the reference's is 4096"},
		},
		{
			keys{KeyArchitecture: "y", "y.block_count": uint32(9)},
			[]string{`fault: general.architecture is "y", and the reference's is "x"`},
		},
		{
			keys{KeyTokens: []string{"a", "c"}}, []string{
				`fault: tokenizer.ggml.tokens is "c" at index 1, and the reference's is "b" at index 1`,
			},
		},
		{
			keys{
				KeyTokens: []string{"a", "b", "<pad>"}, keyScores: []float32{0, -1, 0}, keyTokenTypes: []int32{1, 3, 3},
				"x.vocab_size": uint32(3),
			},
			[]string{"notice: tokenizer.ggml.tokens is a list of 3, and the reference's is a list of 2"},
		},
	} {
		var got []string
		for _, difference := range AsFound(CompareSettings(settings(), settings(test.change))) {
			if difference.Effect = ""; difference.Severity != "harmless" {
				got = append(got, fmt.Sprintf("%s: %s", difference.Severity, difference))
			}
		}
		assert.Equal(t, test.want, got)
	}
}

func TestSettingsHoldTheRopeTableOfAnyShard(t *testing.T) {
	var shards []string
	for i, name := range []string{"other.weight", "rope_freqs.weight"} {
		var file bytes.Buffer
		require.NoError(t,
			Write(&file, MetadataOf(map[string]any{KeySplitNo: uint16(i)}), []Tensor{{Name: name, Shape: []int64{2}}},
				func(int) ([]byte, error) { return binary.Append(nil, le, []float32{1, 8}) }))
		shards = append(shards, filepath.Join(t.TempDir(), "m.gguf"))
		require.NoError(t, os.WriteFile(shards[i], file.Bytes(), 0o600))
	}
	settings, err := ReadSettings(shards)
	require.NoError(t, err)
	assert.Equal(t, MetadataOf(map[string]any{"rope_freqs.weight": []float32{1, 8}}), settings)
}
