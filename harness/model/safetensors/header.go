package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"census/harness/model/gguf"
)

const (
	// MaxHeaderBytes is several times the largest real header. The format itself allows 100 MB.
	MaxHeaderBytes = 32 << 20
	lengthBytes    = 8
	maxDimensions  = 8
	keyMetadata    = "__metadata__"
)

// The reasons for a gguf.FormatError from this package.
var (
	ErrNotSafetensors = errors.New("not a safetensors file")
	ErrTruncated      = errors.New("truncated safetensors file")
	ErrMalformed      = errors.New("malformed safetensors file")
)

// Header is all of a file but its tensors' data.
type Header struct {
	// Tensors are in the order of their data.
	Tensors []Tensor
	// DataOffset is the header's length, and FileBytes the size that the file was said to have.
	DataOffset, FileBytes int64
}

// Tensor is an entry of the header.
type Tensor struct {
	Name string
	// DType is the format's name for the type, such as BF16.
	DType string
	// Shape has the length of a row last.
	Shape []int64
	// Offset counts from the header's DataOffset.
	Offset, Bytes int64
}

// Elements is the number of stored values, each of which may pack several weights.
func (t Tensor) Elements() int64 { return gguf.Tensor{Shape: t.Shape}.Elements() }

// layouts gives ggml's type for the same bytes. It has none for the floats that are left out.
var layouts = map[string]gguf.TensorType{
	"F64": gguf.F64, "F32": gguf.F32, "F16": gguf.F16, "BF16": gguf.BF16, "F8_E4M3": gguf.F8E4M3,
	"I64": gguf.I64, "U64": gguf.I64, "I32": gguf.I32, "U32": gguf.I32, "I16": gguf.I16, "U16": gguf.I16,
	"I8": gguf.I8, "U8": gguf.I8, "BOOL": gguf.I8,
}

// Layout is the ggml type that has the same bytes, if there is one.
func (t Tensor) Layout() (gguf.TensorType, bool) {
	layout, known := layouts[t.DType]
	return layout, known
}

// ReadFile reads the header of a local file.
func ReadFile(path string) (*Header, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	header, err := Read(file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return header, nil
}

func bad(reason error, format string, args ...any) error {
	return &gguf.FormatError{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Read reads the header from the start of a file of the given size. A fault of the file is a *gguf.FormatError.
func Read(source io.Reader, size int64) (*Header, error) { return new(HeaderBudget).Read(source, size) }

// Read is the package's Read for one more of a folder's files.
func (b *HeaderBudget) Read(source io.Reader, size int64) (*Header, error) {
	var start [lengthBytes + 1]byte
	if size < int64(len(start)) {
		return nil, bad(ErrTruncated, "it has only %d bytes", size)
	}
	if _, err := io.ReadFull(source, start[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start[:])
	switch {
	case string(start[:]) == "version h":
		return nil, bad(ErrNotSafetensors, "it is a Git LFS pointer, which `git lfs pull` replaces")
	case start[lengthBytes] != '{' || length == 0:
		return nil, bad(ErrNotSafetensors, "it does not start with a JSON header")
	case length > MaxHeaderBytes:
		return nil, bad(ErrMalformed, "its header has %d bytes, past census's limit of %d MiB",
			length, MaxHeaderBytes>>20)
	case lengthBytes+int64(length) > size:
		return nil, bad(ErrTruncated, "it ends within its header")
	}
	if err := b.spend(length); err != nil {
		return nil, err
	}
	text := make([]byte, length)
	text[0] = '{'
	if _, err := io.ReadFull(source, text[1:]); err != nil {
		return nil, err
	}
	tensors, err := parseTensors(text)
	if err != nil {
		return nil, bad(ErrMalformed, "%.200s", err.Error())
	}
	slices.SortStableFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Bytes, b.Bytes))
	})
	return &Header{tensors, lengthBytes + int64(length), size}, nil
}

// parseTensors takes one entry at a time, so that a hostile header is refused at its first bad one.
func parseTensors(text []byte) (tensors []Tensor, _ error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	for decoder.PeekKind() != '}' {
		key, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		name := key.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		if name == keyMetadata {
			continue
		}
		tensor, err := parseTensor(name, value)
		if err != nil {
			return nil, fmt.Errorf("tensor %.80q %w", name, err)
		}
		tensors = append(tensors, tensor)
	}
	return tensors, nil
}

func parseTensor(name string, value jsontext.Value) (Tensor, error) {
	const maxEntryBytes, maxSize = 1024, 1 << 48
	var entry struct {
		DType   string   `json:"dtype"`
		Shape   []int64  `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	if len(value) > maxEntryBytes || json.Unmarshal(value, &entry) != nil || entry.DType == "" {
		return Tensor{}, errors.New("has no type, shape and offsets that can be read")
	}
	if len(entry.Shape) > maxDimensions {
		return Tensor{}, fmt.Errorf("has more than %d dimensions", maxDimensions)
	}
	start, end := entry.Offsets[0], entry.Offsets[1]
	if start < 0 || end < start || end > maxSize {
		return Tensor{}, errors.New("has offsets that cannot be")
	}
	elements := 1.0
	for _, length := range entry.Shape {
		if elements *= float64(length); length < 0 || elements > maxSize {
			return Tensor{}, errors.New("has a shape that cannot be")
		}
	}
	tensor := Tensor{name, entry.DType, entry.Shape, start, end - start}
	if layout, known := tensor.Layout(); known && layout.Bytes(tensor.Elements()) != tensor.Bytes {
		return Tensor{}, fmt.Errorf("has %d bytes, and its shape needs %d",
			tensor.Bytes, layout.Bytes(tensor.Elements()))
	}
	return tensor, nil
}

// End is the length of a file that holds all its tensors.
func (h *Header) End() int64 {
	end := int64(0)
	for _, tensor := range h.Tensors {
		end = max(end, tensor.Offset+tensor.Bytes)
	}
	return h.DataOffset + end
}
