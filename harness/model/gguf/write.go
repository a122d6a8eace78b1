package gguf

import (
	"fmt"
	"io"
	"maps"
	"slices"
)

// Write writes a file of version 3, with keys in order of name. It lays the tensors out itself, so their
// Offset is ignored, and so is Bytes unless the type is not Known. It asks data for one tensor at a time.
func Write(out io.Writer, metadata Metadata, tensors []Tensor, data func(index int) ([]byte, error)) error {
	alignment, err := metadata.alignment()
	if err != nil {
		return err
	}
	tensors = slices.Clone(tensors)
	offset := int64(0)
	for i := range tensors {
		tensor := &tensors[i]
		if tensor.Type.Known() {
			tensor.Bytes = tensor.Type.Bytes(tensor.Elements())
		}
		tensor.Offset = offset
		offset += padded(tensor.Bytes, alignment)
	}
	if err := writePadded(out, encodeHeader(metadata, tensors), alignment); err != nil {
		return err
	}
	for i, tensor := range tensors {
		content, err := data(i)
		if err != nil {
			return fmt.Errorf("tensor %s: %w", tensor.Name, err)
		}
		if int64(len(content)) != tensor.Bytes {
			return fmt.Errorf("tensor %s has %d bytes, and its shape calls for %d",
				tensor.Name, len(content), tensor.Bytes)
		}
		if err := writePadded(out, content, alignment); err != nil {
			return err
		}
	}
	return nil
}

func encodeHeader(metadata Metadata, tensors []Tensor) []byte {
	const version = 3
	raw := le.AppendUint32([]byte(magic), version)
	raw = le.AppendUint64(raw, uint64(len(tensors)))
	raw = le.AppendUint64(raw, uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		raw = le.AppendUint32(appendString(raw, key), uint32(metadata[key].Kind))
		raw = append(raw, metadata[key].raw...)
	}
	for _, tensor := range tensors {
		raw = le.AppendUint32(appendString(raw, tensor.Name), uint32(len(tensor.Shape)))
		for _, length := range tensor.Shape {
			raw = le.AppendUint64(raw, uint64(length))
		}
		raw = le.AppendUint32(raw, uint32(tensor.Type))
		raw = le.AppendUint64(raw, uint64(tensor.Offset))
	}
	return raw
}

func writePadded(out io.Writer, content []byte, alignment int64) error {
	if _, err := out.Write(content); err != nil {
		return err
	}
	length := int64(len(content))
	_, err := out.Write(make([]byte, padded(length, alignment)-length))
	return err
}

// MetadataOf encodes each value with ValueOf.
func MetadataOf(values map[string]any) Metadata {
	metadata := make(Metadata, len(values))
	for key, value := range values {
		metadata[key] = ValueOf(value)
	}
	return metadata
}
