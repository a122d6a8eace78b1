package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
)

// Encode gives a file that holds the tensors in order. Of each it takes the name, the type and the shape.
func Encode(tensors []Tensor, data [][]byte) []byte {
	entries, offset := map[string]any{keyMetadata: map[string]string{"format": "pt"}}, 0
	for i, tensor := range tensors {
		entries[tensor.Name] = map[string]any{
			"dtype":        tensor.DType,
			"shape":        tensor.Shape,
			"data_offsets": []int{offset, offset + len(data[i])},
		}
		offset += len(data[i])
	}
	header, _ := json.Marshal(entries) // it holds only strings and numbers
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&(lengthBytes-1))...)
	return slices.Concat(
		append([][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header}, data...)...)
}
