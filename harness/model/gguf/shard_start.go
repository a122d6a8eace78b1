package gguf

import (
	"bytes"
)

// ShardStart gives a shard of a model as far as its data. number counts from 1.
// It holds the tensor that is given, if any.
func ShardStart(metadata Metadata, number, count int, tensor ...Tensor) []byte {
	metadata = metadata.With(KeyAlignment, Value{}).
		With(KeySplitNo, ValueOf(uint16(number-1))).With(KeySplitCount, ValueOf(uint16(count)))
	var start bytes.Buffer
	_ = writePadded(&start, encodeHeader(metadata, tensor), defaultAlignment) // a buffer takes every write
	return start.Bytes()
}
