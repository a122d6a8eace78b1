package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
)

// Limits on a header, each well above any published model's.
const (
	MaxHeaderBytes = 128 << 20
	MaxKeys        = 1 << 16
	MaxTensors     = 1 << 18
	MaxNameBytes   = 1<<16 - 1 // of a key or a tensor
	MaxNesting     = 8         // of arrays
	// MaxWeights, in one file, also keeps every sum of sizes within an int64.
	MaxWeights = 1 << 46

	maxDimensions = 4 // ggml's
	maxOffset     = 1 << 56
)

const magic = "GGUF"

// The reasons for a FormatError.
var (
	ErrNotGGUF   = errors.New("not a GGUF file")
	ErrVersion   = errors.New("unsupported GGUF file")
	ErrTruncated = errors.New("truncated GGUF file")
	ErrMalformed = errors.New("malformed GGUF file")
	ErrLimit     = errors.New("GGUF file past census's limits")
)

// FormatError is a fault in the file, as opposed to a failure to read it.
type FormatError struct {
	Reason error
	Detail string
}

func (e *FormatError) Error() string {
	return fmt.Sprintf("%v: %s; %s", e.Reason, e.Detail, cmp.Or(map[error]string{
		ErrNotGGUF:   "name a .gguf file, or convert the model with llama.cpp's convert_hf_to_gguf.py",
		ErrVersion:   "convert the model again with a current llama.cpp",
		ErrTruncated: "download or copy it again",
		ErrLimit:     "it is probably damaged, so download or convert it again",
	}[e.Reason], "download or convert it again"))
}

func (e *FormatError) Unwrap() error { return e.Reason }

// Read reads the header from the start of a file of the given size. It asks source for less than
// twice the header's length, in about six calls if each is answered in full, so one call may be one
// HTTP range. A header need have no tensors, and the file need not hold those it has.
func Read(source io.Reader, size int64) (*Header, error) {
	in := &input{source: source, size: max(size, 0)}
	// The shortest key-value pair, and the shortest row of the tensor table.
	const pairBytes, rowBytes = 8 + 4 + 1, 8 + 4 + 4 + 8
	header := &Header{Version: in.version(), Metadata: Metadata{}, FileBytes: in.size}
	tensors, keys := in.uint64(), in.uint64()
	if tensors > MaxTensors || keys > MaxKeys {
		in.failf(ErrLimit, "it declares %d tensors and %d keys, where %d and %d are the most",
			tensors, keys, MaxTensors, MaxKeys)
	}
	in.expect(keys*pairBytes+tensors*rowBytes, 1)
	for ; keys > 0 && in.err == nil; keys-- {
		key := in.name()
		if key == "" || header.Metadata[key].Exists() {
			in.failf(ErrMalformed, "the key %.80q is empty or repeated", key)
		}
		header.Metadata[key] = in.value(in.kind())
	}
	in.expect(tensors, rowBytes)
	for weights := int64(0); tensors > 0 && in.err == nil; tensors-- {
		tensor := in.tensor(MaxWeights - weights)
		weights += tensor.Elements()
		header.Tensors = append(header.Tensors, tensor)
	}
	if in.err != nil {
		return nil, in.err
	}
	var err error
	if header.Alignment, err = header.Metadata.alignment(); err != nil {
		return nil, err
	}
	header.Bytes = in.offset()
	header.DataOffset = padded(header.Bytes, header.Alignment)
	header.sizeUnknownTypes()
	return header, nil
}

func (in *input) version() uint32 {
	const fixedBytes = 4 + 4 + 8 + 8
	in.promised = fixedBytes
	if in.size == 0 {
		in.failf(ErrTruncated, "it is empty")
	}
	if in.skip(uint64(len(magic))) && string(in.buffer[:len(magic)]) != magic {
		in.failf(ErrNotGGUF, "%s", describeStart(in.buffer))
	}
	version := in.uint32()
	if swapped := bits.ReverseBytes32(version); swapped == 2 || swapped == 3 {
		in.failf(ErrVersion, "it is big-endian")
	} else if version != 2 && version != 3 {
		in.failf(ErrVersion, "it has version %d, and census reads 2 and 3", version)
	}
	return version
}

// describeStart names what is most often found under a model's name.
func describeStart(start []byte) string {
	switch string(start[:len(magic)]) {
	case "vers":
		return "it looks like a Git LFS pointer, which `git lfs pull` replaces with the file"
	case "<!DO", "<!do", "<htm":
		return "it looks like a web page"
	}
	return fmt.Sprintf("it starts with %q", start[:len(magic)])
}

// tensor reads a row of the table, which may have up to room weights.
func (in *input) tensor(room int64) Tensor {
	in.keep = in.at
	tensor := Tensor{Name: in.name()}
	dimensions := in.uint32()
	if dimensions > maxDimensions {
		in.failf(ErrMalformed, "tensor %.80q has %d dimensions", tensor.Name, dimensions)
	}
	for ; dimensions > 0 && in.err == nil; dimensions-- {
		length := in.uint64()
		if length > uint64(room) {
			in.failf(ErrLimit, "tensor %.80q takes it past %d weights", tensor.Name, MaxWeights)
			return Tensor{}
		}
		room /= max(int64(length), 1)
		tensor.Shape = append(tensor.Shape, int64(length))
	}
	tensor.Type = TensorType(in.uint32())
	offset := in.uint64()
	if offset > maxOffset {
		in.failf(ErrMalformed, "tensor %.80q is at byte %d", tensor.Name, offset)
	}
	tensor.Offset, tensor.Bytes = int64(offset), tensor.Type.Bytes(tensor.Elements())
	return tensor
}

func (m Metadata) alignment() (int64, error) {
	value := m[KeyAlignment]
	if !value.Exists() {
		return defaultAlignment, nil
	}
	alignment, _ := value.Int()
	if value.Kind != Uint32 || bits.OnesCount64(uint64(alignment)) != 1 {
		return 0, &FormatError{ErrMalformed, KeyAlignment + " is not a power of two in 32 bits"}
	}
	return alignment, nil
}

func (h *Header) sizeUnknownTypes() {
	ends := []int64{0}
	for _, tensor := range h.Tensors {
		ends = append(ends, tensor.Offset)
	}
	slices.Sort(ends)
	ends = append(ends, max(ends[len(ends)-1], h.FileBytes-h.DataOffset))
	// Forks gave F8_E4M3's number to types with scales, which take more room.
	takenByFork := slices.ContainsFunc(h.Tensors, func(tensor Tensor) bool {
		next, _ := slices.BinarySearch(ends, tensor.Offset+1)
		return tensor.Type == F8E4M3 && next < len(ends)-1 &&
			ends[next]-tensor.Offset != padded(tensor.Bytes, h.Alignment)
	})
	for i, tensor := range h.Tensors {
		if takenByFork && tensor.Type == F8E4M3 {
			h.Tensors[i].Type |= ofFork
		}
		if next, _ := slices.BinarySearch(ends, tensor.Offset+1); !h.Tensors[i].Type.Known() && next < len(ends) {
			h.Tensors[i].Bytes = ends[next] - tensor.Offset
		}
	}
}
