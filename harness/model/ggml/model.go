package ggml

import (
	"errors"
	"os"

	"census/harness/model/gguf"
	"census/harness/model/weights"
)

// Model is a GGUF model with its files open.
type Model struct {
	Metadata gguf.Metadata
	Tensors  []weights.Tensor

	library *Library
	files   []*os.File
}

// OpenModel opens a model's shards, which are given in order.
func (l *Library) OpenModel(shards []string) (*Model, error) {
	m := &Model{library: l}
	for _, path := range shards {
		header, err := gguf.ReadFile(path)
		if err != nil {
			return nil, errors.Join(err, m.Close())
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, errors.Join(err, m.Close())
		}
		if m.Metadata == nil {
			m.Metadata = header.Metadata
		}
		m.files, m.Tensors = append(m.files, file), append(m.Tensors, l.Tensors(header, file)...)
	}
	return m, nil
}

// Close closes the files.
func (m *Model) Close() (err error) {
	for _, file := range m.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// Ladder lists the types that are worth advising, from the coarsest to the finest. Every back end has kernels for
// them, and none needs an importance matrix. Those with blocks of 32 are for rows that are no multiple of 256.
func (l *Library) Ladder() (ladder []*weights.Type) {
	const q3K, q4K, q5_0, q5K, q5_1, q6K, q8_0 = 11, 12, 6, 13, 7, 14, 8
	for _, kind := range []gguf.TensorType{q3K, q4K, q5_0, q5K, q5_1, q6K, q8_0} {
		ladder = append(ladder, l.Type(kind))
	}
	return ladder
}

// KindOf is the reverse of Type.
func (l *Library) KindOf(wanted *weights.Type) gguf.TensorType {
	l.mu.Lock()
	defer l.mu.Unlock()
	for kind, known := range l.types {
		if known == wanted {
			return kind
		}
	}
	panic("ggml: type " + wanted.Name + " is not this library's")
}
