package gguf

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
)

// Keys of the metadata that more than one package needs.
const (
	KeyArchitecture = "general.architecture"
	KeyName         = "general.name"
	KeyFileType     = "general.file_type"
	KeyAlignment    = "general.alignment"
	KeyTokens       = "tokenizer.ggml.tokens"
	KeyChatTemplate = "tokenizer.chat_template"
	KeySplitNo      = "split.no" // from 0
	KeySplitCount   = "split.count"
	KeySplitTensors = "split.tensors.count"
)

const defaultAlignment = 32

// Metadata is a header's key-value pairs. An absent key gives a Value whose accessors all report false.
type Metadata map[string]Value

// Header is all of a GGUF file but its tensors' data.
type Header struct {
	Version  uint32
	Metadata Metadata
	// Tensors keep the order of the file.
	Tensors   []Tensor
	Alignment int64
	// Bytes is the header's length. DataOffset is that, padded to the alignment.
	Bytes, DataOffset int64
	// FileBytes is the size that the file was said to have.
	FileBytes int64
}

// Tensor is a row of the tensor table.
type Tensor struct {
	Name string
	// Shape has the length of a row first.
	Shape []int64
	Type  TensorType
	// Offset counts from the header's DataOffset.
	Offset int64
	// Bytes is the length of the data. For a type that is not Known it is the room up to the next tensor.
	Bytes int64
}

// Elements is the number of weights.
func (t Tensor) Elements() int64 {
	elements := int64(1)
	for _, length := range t.Shape {
		elements *= length
	}
	return elements
}

// ReadFile reads the header of a local file.
func ReadFile(path string) (*Header, error) {
	file, size, err := open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	header, err := Read(file, size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return header, nil
}

// open looks before it opens, since opening a FIFO would wait for a writer.
func open(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file; name a .gguf file", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

// Architecture is empty in a header that names none, as in every shard but the first.
func (m Metadata) Architecture() string {
	name, _ := m[KeyArchitecture].Text()
	return name
}

// Arch looks up a key under the architecture's prefix, such as "context_length".
func (m Metadata) Arch(key string) Value { return m[m.Architecture()+"."+key] }

// ContextLength is the context that the model was trained for, or 0 if the header gives none.
func (m Metadata) ContextLength() int64 {
	tokens, _ := m.Arch("context_length").Int()
	return max(tokens, 0)
}

// FileType is the quantisation that the header declares. The tensors may disagree.
func (m Metadata) FileType() (FileType, bool) {
	const guessed = 1024
	id, ok := m[KeyFileType].Int()
	return FileType(id &^ guessed), ok
}

// TokenizerDigest is equal for two headers that cut text into the same tokens with the same numbers.
// It leaves out what a fine-tune changes without effect on that, such as the chat template and the
// end-of-text token. It is empty for a header with no vocabulary.
func (m Metadata) TokenizerDigest() string {
	if m[KeyTokens].Len() == 0 {
		return ""
	}
	// Merges rank a BPE vocabulary; some converters give it scores too, which nothing reads.
	ranking := keyMerges
	if m[ranking].Len() == 0 {
		ranking = keyScores
	}
	hash := sha256.New()
	for _, key := range []string{keyTokenizer, keyPre, KeyTokens, ranking} {
		hash.Write(fmt.Appendf(nil, "%s %d\n", key, len(m[key].raw)))
		hash.Write(m[key].raw)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// End is the least length of a file that holds all its tensors.
func (h *Header) End() int64 {
	end := h.Bytes
	for _, tensor := range h.Tensors {
		end = max(end, h.DataOffset+tensor.Offset+tensor.Bytes)
	}
	return end
}

// Totals sums some tensors.
type Totals struct {
	Tensors           int
	Parameters, Bytes int64
}

// BitsPerWeight counts scales too. It is 0 where there are no weights.
func (t Totals) BitsPerWeight() float64 {
	if t.Parameters == 0 {
		return 0
	}
	return 8 * float64(t.Bytes) / float64(t.Parameters)
}

func (t Totals) with(tensor Tensor) Totals {
	return Totals{t.Tensors + 1, t.Parameters + tensor.Elements(), t.Bytes + tensor.Bytes}
}

// Sum totals the tensors of a model's shards, all together and by type.
func Sum(shards ...*Header) (Totals, map[TensorType]Totals) {
	all, byType := Totals{}, map[TensorType]Totals{}
	for _, shard := range shards {
		for _, tensor := range shard.Tensors {
			all, byType[tensor.Type] = all.with(tensor), byType[tensor.Type].with(tensor)
		}
	}
	return all, byType
}

func padded(offset, alignment int64) int64 { return (offset + alignment - 1) / alignment * alignment }
