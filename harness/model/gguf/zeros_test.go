package gguf

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
)

func TestScanFindsZerosInPiecesOfAnySize(t *testing.T) {
	const rows, rowWeights = 64, 2048
	for _, tensorType := range append(KnownTypes(), 200) {
		row := int(tensorType.Bytes(rowWeights))
		sound := bytes.Repeat([]byte{0x11}, rows*max(row, 1000))
		if tensorType.Known() {
			block, _ := Blocks(tensorType)
			sound = bytes.Repeat(block, rows*row/len(block))
		}
		row = len(sound) / rows
		tests := map[string]struct {
			from, to int
			want     evidence.Zeros
		}{
			"sound":             {0, 0, evidence.Zeros{}},
			"whole":             {0, rows * row, evidence.Zeros{Share: 1}},
			"rows":              {8 * row, 24 * row, evidence.Zeros{Share: 0.25}},
			"torn":              {8*row + row/2, 24*row + row/2, evidence.Zeros{Share: 0.25, Torn: true}},
			"token_embd.weight": {48 * row, rows * row, evidence.Zeros{}},
			"output.weight":     {47*row + row/2, rows * row, evidence.Zeros{Share: 16.5 / rows, Torn: true}},
		}
		var tensors []Tensor
		for name := range tests {
			tensors = append(tensors,
				Tensor{Name: name, Type: tensorType, Shape: []int64{rowWeights, rows}, Bytes: int64(len(sound))})
		}
		var file bytes.Buffer
		require.NoError(t, Write(&file, nil, tensors, func(i int) ([]byte, error) {
			content := slices.Clone(sound)
			clear(content[tests[tensors[i].Name].from:tests[tensors[i].Name].to])
			return content, nil
		}))
		for _, piece := range []int{333, 4096, file.Len()} {
			scan := NewWeightScan(mustParse(t, file.Bytes()))
			for data := range slices.Chunk(file.Bytes(), piece) {
				_, _ = scan.Write(data)
			}
			for name, test := range tests {
				if tensorType.isInteger() {
					test.want = evidence.Zeros{}
				}
				assert.Equal(t, test.want, scan.Zeros[name], "%s of %s in pieces of %d", name, tensorType, piece)
			}
		}
	}
}
