package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	parser "github.com/gpustack/gguf-parser-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// file is a GGUF whose tensors are all zeros.
func file(t testing.TB, values map[string]any, tensors ...Tensor) []byte {
	var out bytes.Buffer
	require.NoError(t, Write(&out, MetadataOf(values), tensors, func(i int) ([]byte, error) {
		return make([]byte, max(tensors[i].Bytes, tensors[i].Type.Bytes(tensors[i].Elements()))), nil
	}))
	return out.Bytes()
}

func parse(content []byte) (*Header, error) {
	return Read(bytes.NewReader(content), int64(len(content)))
}

func mustParse(t testing.TB, content []byte) *Header {
	header, err := parse(content)
	require.NoError(t, err)
	return header
}

// raw spells out a header that Write would not make. A plain int is 64 bits.
func raw(fields ...any) []byte {
	content := le.AppendUint32([]byte(magic), 3)
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			content = appendString(content, field)
		case int:
			content = le.AppendUint64(content, uint64(field))
		default:
			content, _ = binary.Append(content, le, field)
		}
	}
	return content
}

var everyKind = map[string]any{
	"u8": uint8(200), "i8": int8(-100), "u16": uint16(60000), "i16": int16(-30000), "u32": uint32(4e9),
	"i32": int32(-2e9),
	"u64": uint64(math.MaxUint64), "i64": int64(-1<<53 - 1), "f32": float32(0.1), "f64": 0.1, "yes": true,
	"text": " a\n",
}

func TestValuesKeepTheirExactTypes(t *testing.T) {
	metadata := mustParse(t, file(t, everyKind)).Metadata
	for key, want := range everyKind {
		assert.Equal(t, want, metadata[key].Any(), key)
	}
	got := func(value any, ok bool) any { return map[bool]any{true: value}[ok] }
	assert.Equal(t, int64(-1<<53-1), got(metadata["i64"].Int()))
	assert.Equal(t, 4e9, got(metadata["u32"].Float()))
	assert.Equal(t, " a\n", got(metadata["text"].Text()))
	assert.Equal(t, true, got(metadata["yes"].Bool()))
	for _, key := range []string{"u64", "f32", "text", "yes", "absent"} {
		assert.Nil(t, got(metadata[key].Int()), key)
	}
	assert.Nil(t, got(metadata["absent"].Text()))
	assert.Nil(t, got(metadata["absent"].Bool()))
	assert.Empty(t, slices.Collect(metadata["u8"].Items()))
}

func TestNestedArrays(t *testing.T) {
	metadata := mustParse(t, file(t, map[string]any{"a": [][]string{{"\n", ""}, {}, {"  "}}, "b": []int32{-1, 2}})).
		Metadata
	assert.Equal(t, []any{[]any{"\n", ""}, []any{}, []any{"  "}}, metadata["a"].Any())
	assert.Equal(t, []any{int32(-1), int32(2)}, metadata["b"].Any())
}

func TestTensorTable(t *testing.T) {
	content := file(t, map[string]any{KeyAlignment: uint32(64), KeyFileType: uint32(1024 + 15)},
		Tensor{Name: "q", Type: 12, Shape: []int64{256, 3}},
		Tensor{Name: "fork", Type: 141, Shape: []int64{256}, Bytes: 128},
		Tensor{Name: "norm", Type: F32, Shape: []int64{16}})
	header := mustParse(t, content)
	assert.Equal(t, []Tensor{
		{"q", []int64{256, 3}, 12, 0, 432}, {"fork", []int64{256}, 141, 448, 128}, {"norm", []int64{16}, F32, 576, 64},
	}, header.Tensors)
	assert.EqualValues(t, len(content), header.End())
	assert.Empty(t, header.TableFaults())

	all, byType := Sum(header, header)
	assert.Equal(t, Totals{6, 2080, 1248}, all)
	assert.InDelta(t, 4.5, byType[12].BitsPerWeight(), 0)
	fileType, _ := header.Metadata.FileType()
	assert.Equal(t, "Q4_K_M, type 141", fmt.Sprint(fileType, ", ", header.Tensors[1].Type))
}

func TestTableFaults(t *testing.T) {
	first := Tensor{Name: "a", Type: F32, Shape: []int64{16}}
	for want, second := range map[string]Tensor{
		"listed twice":          {Name: "a", Offset: 64},
		"not aligned":           {Name: "b", Offset: 68},
		"overlaps":              {Name: "b", Offset: 32},
		"gap of 32 bytes":       {Name: "b", Offset: 96},
		"name of over 63":       {Name: strings.Repeat("b", 64), Offset: 64},
		"not whole Q8_0 blocks": {Name: "b", Offset: 64, Type: 8, Shape: []int64{16, 2}},
	} {
		faults := mustParse(t, encodeHeader(nil, []Tensor{first, second})).TableFaults()
		require.Len(t, faults, 1, want)
		assert.Contains(t, faults[0], want)
	}
}

func TestBadHeadersAreRefusedCheaply(t *testing.T) {
	nested := []any{0, 1, "k", Array}
	for range MaxNesting {
		nested = append(nested, Array, 1)
	}
	for _, test := range []struct {
		content []byte
		size    int64 // claimed, if not the content's
		reason  error
		detail  string
	}{
		{nil, 0, ErrTruncated, "empty"},
		{[]byte("version https://git-lfs.github.com/spec/v1\n"), 0, ErrNotGGUF, "Git LFS"},
		{[]byte("<!DOCTYPE html>"), 0, ErrNotGGUF, "web page"},
		{[]byte("PK\x03\x04...."), 0, ErrNotGGUF, `"PK\x03\x04"`},
		{[]byte("GGUF\x00\x00\x00\x03"), 0, ErrVersion, "big-endian"},
		{[]byte("GGUF\x00\x00\x00\x00"), 0, ErrVersion, "version 0"},
		{[]byte("GGUF\x01\x00\x00\x00"), 0, ErrVersion, "version 1"},
		{[]byte("GGUF\x04\x00\x00\x00"), 0, ErrVersion, "version 4"},
		{raw(1<<60, 0), 1 << 40, ErrLimit, "tensors"},
		{raw(0, MaxKeys+1), 1 << 40, ErrLimit, "keys"},
		{raw(0, 1, MaxNameBytes+1), 1 << 40, ErrLimit, "a name"},
		{raw(0, 1, "k", String, 1<<30), 1 << 40, ErrLimit, "128 MiB"},
		{raw(0, 1, "k", Array, String, 200_000_000), 1 << 31, ErrLimit, "128 MiB"},
		{raw(0, 1, "k", Array, Uint64, -1), 1 << 40, ErrTruncated, "before its header does"},
		{raw(append(nested, Uint8, 0)...), 0, ErrLimit, "nested"},
		{raw(0, 1, "k", Kind(13), 0), 0, ErrMalformed, "value type 13"},
		{raw(0, 2, "k", Bool, true, "k", Bool, true), 0, ErrMalformed, "repeated"},
		{raw(0, 1, KeyAlignment, Uint32, uint32(0)), 0, ErrMalformed, "power of two"},
		{raw(1, 0, "t", uint32(5), 1, 1, 1, 1, 1, F32, 0), 0, ErrMalformed, "5 dimensions"},
		{raw(1, 0, "t", uint32(2), 1<<32, 1<<32, F32, 0), 0, ErrLimit, "weights"},
		{raw(1, 0, "t", uint32(1), 1, F32, -1), 0, ErrMalformed, "is at byte"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(bytes.NewReader(test.content), max(test.size, int64(len(test.content))))
		runtime.ReadMemStats(&after)
		assert.ErrorIs(t, err, test.reason, test.detail)
		assert.ErrorContains(t, err, test.detail)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), test.detail)
	}
}

func TestEveryCutIsCalledTruncated(t *testing.T) {
	content := file(t, map[string]any{"a": [][]string{{"x", "yz"}}, "b": 0.5}, Tensor{Name: "t", Shape: []int64{8}})
	for cut := range mustParse(t, content).Bytes {
		_, err := parse(content[:cut])
		require.ErrorIs(t, err, ErrTruncated, "cut at %d", cut)
	}
}

func TestAFailedSourceIsNotABadFile(t *testing.T) {
	content := file(t, everyKind)
	for want, rest := range map[error]io.Reader{
		os.ErrPermission: iotest.ErrReader(os.ErrPermission), io.ErrUnexpectedEOF: &bytes.Buffer{},
	} {
		_, err := Read(io.MultiReader(bytes.NewReader(content[:100]), rest), int64(len(content)))
		assert.ErrorIs(t, err, want)
		assert.NotErrorAs(t, err, new(*FormatError))
	}
}

// sample is shaped like Qwen2.5's header, with the given vocabulary.
func sample(t testing.TB, vocabulary int) []byte {
	tokens, merges := make([]string, vocabulary), make([]string, vocabulary)
	for i := range tokens {
		tokens[i] = fmt.Sprintf("%x%s", i, strings.Repeat("a", i%9))
		merges[i] = tokens[i] + " b"
	}
	tensors := make([]Tensor, 339)
	for i := range tensors {
		tensors[i] = Tensor{Name: fmt.Sprintf("blk.%d.attn_q.weight", i), Shape: []int64{128, 32}}
	}
	return file(t, map[string]any{
		KeyArchitecture: "qwen2", KeyTokens: tokens, "tokenizer.ggml.merges": merges,
		"tokenizer.ggml.token_type": make([]int32, vocabulary),
	}, tensors...)
}

type countingReader struct {
	io.Reader
	calls, asked int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	r.calls, r.asked = r.calls+1, r.asked+int64(len(p))
	return r.Reader.Read(p)
}

func TestReadAsksForLittle(t *testing.T) {
	for _, vocabulary := range []int{0, 1, 256, 5000, 32_000, 150_000} {
		content := sample(t, vocabulary)
		source := &countingReader{Reader: bytes.NewReader(content)}
		header, err := Read(source, int64(len(content)))
		require.NoError(t, err)
		assert.Less(t, source.asked, 2*header.Bytes, vocabulary)
		assert.LessOrEqual(t, source.calls, int64(7), vocabulary)
	}
}

func TestReadIsTheSameInPiecesOfAnySize(t *testing.T) {
	content := sample(t, 500)
	header, err := Read(iotest.OneByteReader(bytes.NewReader(content)), int64(len(content)))
	require.NoError(t, err)
	assert.Equal(t, mustParse(t, content), header)
}

func TestTokenizerDigest(t *testing.T) {
	digest := func(key string, value any) string {
		values := map[string]any{
			KeyTokens: []string{"a", " "}, "tokenizer.ggml.merges": []string{"a a"}, "tokenizer.ggml.pre": "gpt-2",
		}
		values[key] = value
		return MetadataOf(values).TokenizerDigest()
	}
	same := digest(KeyChatTemplate, "another")
	assert.Equal(t, same, digest("tokenizer.ggml.scores", []float32{0, 0}))
	assert.NotEqual(t, same, digest(KeyTokens, []string{"a", "\n"}))
	assert.NotEqual(t, same, digest("tokenizer.ggml.merges", []string{"a  "}))
	assert.NotEqual(t, same, digest("tokenizer.ggml.pre", "qwen2"))
	assert.Empty(t, digest(KeyTokens, []string{}))
}

func TestShardNames(t *testing.T) {
	assert.Equal(t, []string{"d/é, x-00001-of-00002.gguf", "d/é, x-00002-of-00002.gguf"},
		Shards("d/é, x-00002-of-00002.gguf"))
	assert.Equal(t, "m-00001-of-00012.gguf", FirstShard("m-00011-of-00012.gguf"))
	for _, whole := range []string{
		"m.gguf", "m-00000-of-00002.gguf", "m-00003-of-00002.gguf", "m-+0001-of-00002.gguf",
		"m-00001-of-00002.gguf.part",
	} {
		assert.Equal(t, []string{whole}, Shards(whole))
	}
}

func FuzzRead(f *testing.F) {
	f.Add(file(f, everyKind))
	f.Add(file(f, map[string]any{KeyTokens: []string{"a", "bc"}, "n": [][]int8{{1}, {}}, KeyAlignment: uint32(2)},
		Tensor{
			Name: "a", Type: 8, Shape: []int64{32, 2},
		}, Tensor{Name: "b", Type: 99, Bytes: 4}, Tensor{Name: "c", Type: F16, Shape: []int64{40}}))
	f.Fuzz(func(t *testing.T, content []byte) {
		header, err := parse(content)
		if err != nil {
			require.True(t, errors.As(err, new(*FormatError)), err)
			return
		}
		for _, value := range header.Metadata {
			require.NotNil(t, value.Any())
		}
		require.GreaterOrEqual(t, header.End(), header.Bytes)
		header.TableFaults()
		again := mustParse(t, encodeHeader(header.Metadata, header.Tensors))
		require.Equal(t, header.Metadata, again.Metadata)
		require.Equal(t, spoiled(header, content, len(content)), spoiled(header, content, 7))
	})
}

func BenchmarkReadHeader(b *testing.B) {
	path := filepath.Join(b.TempDir(), "model.gguf")
	require.NoError(b, os.WriteFile(path, sample(b, 150_000), 0o600))
	b.Run("census", func(b *testing.B) {
		for b.Loop() {
			_, err := ReadFile(path)
			require.NoError(b, err)
		}
	})
	b.Run("gguf-parser-go", func(b *testing.B) {
		for b.Loop() {
			_, err := parser.ParseGGUFFile(path, parser.UseMMap(), parser.SkipLargeMetadata())
			require.NoError(b, err)
		}
	})
}

func TestAForksTypeUnderF8sNumberIsUnknown(t *testing.T) {
	for bytesOfBlocks, want := range map[int]string{1024: "F8_E4M3", 1056: "type 43"} {
		tensors := []Tensor{
			{Name: "a", Type: F8E4M3, Shape: []int64{1024}},
			{Name: "b", Shape: []int64{8}, Offset: int64(bytesOfBlocks)},
		}
		file := append(encodeHeader(Metadata{}, tensors), make([]byte, 2048)...)
		header, err := Read(bytes.NewReader(file), int64(len(file)))
		require.NoError(t, err)
		assert.Equal(t, want, header.Tensors[0].Type.String())
		assert.Empty(t, header.TableFaults())
	}
}
