package gguf

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func spoiled(header *Header, content []byte, piece int) []Spoiled {
	scan := NewWeightScan(header)
	for data := range slices.Chunk(content, piece) {
		_, _ = scan.Write(data)
	}
	return scan.Spoiled
}

// KnownTypes, and Blocks, are also for the tests against llama.cpp.
func KnownTypes() (types []TensorType) {
	for t := range TensorType(len(layouts)) {
		if t.Known() {
			types = append(types, t)
		}
	}
	return types
}

// Blocks returns a sound block with nearly every bit set, and for each float a bad one with only its exponent's.
func Blocks(t TensorType) (sound []byte, bad [][]byte) {
	sound = bytes.Repeat([]byte{0xff}, int(layouts[t].bytes))
	for _, float := range layouts[t].floats {
		block := make([]byte, len(sound))
		copy(block[float.offset:], le.AppendUint64(nil, float.exponent))
		lowest := slices.IndexFunc(block, func(b byte) bool { return b != 0 })
		sound[lowest] &^= block[lowest] & -block[lowest]
		bad = append(bad, block)
	}
	return sound, bad
}

func TestScanCountsEveryBadNumberInPiecesOfAnySize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var tensors []Tensor
	var data [][]byte
	want := map[string]int64{}
	for _, tensorType := range KnownTypes() {
		const blocks = 101
		sound, bad := Blocks(tensorType)
		content := bytes.Repeat(sound, blocks)
		for i, at := range []int{0, blocks - 1, 1 + random.IntN(blocks-2)}[random.IntN(3):] {
			if len(bad) > 0 {
				copy(content[at*len(sound):], bad[i%len(bad)])
				want[tensorType.String()]++
			}
		}
		shape := []int64{layouts[tensorType].weights, blocks}
		tensors = append(tensors, Tensor{Name: tensorType.String(), Type: tensorType, Shape: shape},
			Tensor{Name: "sound", Type: tensorType, Shape: shape})
		data = append(data, content, bytes.Repeat(sound, blocks))
	}
	tensors = append(tensors, Tensor{Name: "unknown", Type: 200, Bytes: 64})
	data = append(data, bytes.Repeat([]byte{0xff}, 64))
	var out bytes.Buffer
	require.NoError(t, Write(&out, nil, tensors, func(i int) ([]byte, error) { return data[i], nil }))

	for _, piece := range []int{1, 7, 32, 1000, out.Len()} {
		got := map[string]int64{}
		for _, tensor := range spoiled(mustParse(t, out.Bytes()), out.Bytes(), piece) {
			got[tensor.Name] = tensor.Count
		}
		assert.Equal(t, want, got, "pieces of %d", piece)
	}
}

func BenchmarkWeightScan(b *testing.B) {
	piece := make([]byte, 1<<20)
	for _, tensorType := range []TensorType{F32, F16, 2, 3, 8, 12} {
		b.Run(tensorType.String(), func(b *testing.B) {
			scan := NewWeightScan(&Header{Tensors: []Tensor{{Type: tensorType, Bytes: 1 << 60}}})
			b.SetBytes(int64(len(piece)))
			for b.Loop() {
				_, _ = scan.Write(piece)
			}
		})
	}
}
