// Package ggml reads and writes quantised weights with the ggml library of a llama.cpp build, which also
// knows the types of a fork. It needs no cgo, and loads no back end.
package ggml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"census/harness/model/gguf"
	"census/harness/model/weights"
)

// Library is a loaded ggml. A nil one knows only the plain floats. It is safe for concurrent use.
type Library struct {
	// Scratch is a folder in which a small file may be written. Empty means the system's.
	Scratch string

	traits          func(kind gguf.TensorType) *traits
	quantise        func(kind gguf.TensorType, in []float32, out []byte, start, rows, length int64, imatrix []float32)
	needsImportance func(kind gguf.TensorType) bool
	// readGGUF takes a struct of a flag and a pointer, which both architectures pass as two words.
	readGGUF func(path string, noAlloc, context uintptr) uintptr
	freeGGUF func(file uintptr)

	mu    sync.Mutex
	types map[gguf.TensorType]*weights.Type
}

// traits is the start of ggml_type_traits, whose layout has stood since 2024.
type traits struct {
	name         *[32]byte
	blockWeights int64
	_            int64
	blockBytes   int64
	quantised    bool
	toFloat      uintptr
}

// Open takes the files of a build, among which it prefers ggml's own library to a libllama that links to it.
func Open(files []string) (*Library, error) {
	for _, prefix := range []string{"libggml-base.", "libllama."} {
		for _, file := range files {
			if strings.HasPrefix(filepath.Base(file), prefix) {
				return load(file)
			}
		}
	}
	return nil, errors.New("this llama.cpp is a static build, with no libggml")
}

func load(path string) (*Library, error) {
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("cannot load %s: %w", path, err)
	}
	l := &Library{types: map[gguf.TensorType]*weights.Type{}}
	for name, into := range map[string]any{
		"ggml_get_type_traits": &l.traits, "ggml_quantize_chunk": &l.quantise,
		"ggml_quantize_requires_imatrix": &l.needsImportance,
		"gguf_init_from_file":            &l.readGGUF, "gguf_free": &l.freeGGUF,
	} {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return nil, fmt.Errorf("%s has no %s, so it is a fork or too old", path, name)
		}
		purego.RegisterFunc(into, address)
	}
	return l, nil
}

// Type describes a type of tensor. It cannot be decoded unless it is a plain float or the library has it.
func (l *Library) Type(kind gguf.TensorType) *weights.Type {
	named := weights.TypeNamed(kind.String())
	if l == nil {
		return named
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.types[kind] == nil {
		l.types[kind] = named
		if named.Decode == nil && l.has(kind) {
			l.describe(kind, named)
		}
	}
	return l.types[kind]
}

// has reports whether the library's table of types reaches this one. ggml does not export the table's length
// and reads past its end unasked, so its own GGUF reader is given a file with one such tensor.
func (l *Library) has(kind gguf.TensorType) bool {
	const inEveryBuild, rowLength = 35, 1024
	if kind <= inEveryBuild {
		return true
	}
	file, err := os.CreateTemp(l.Scratch, "census-type-*.gguf")
	if err != nil {
		return false
	}
	defer func() { _ = os.Remove(file.Name()) }()
	table := []gguf.Tensor{{Name: "probe", Shape: []int64{rowLength}, Type: kind}}
	err = gguf.Write(file, nil, table, func(int) ([]byte, error) { return make([]byte, kind.Bytes(rowLength)), nil })
	if errors.Join(err, file.Close()) != nil {
		return false
	}
	read := l.readGGUF(file.Name(), 1, 0)
	if read != 0 {
		l.freeGGUF(read)
	}
	return read != 0
}

func (l *Library) describe(kind gguf.TensorType, t *weights.Type) {
	traits := l.traits(kind)
	if !traits.quantised || traits.toFloat == 0 || traits.blockWeights < 1 {
		return
	}
	if !kind.Known() {
		name, _, _ := bytes.Cut(traits.name[:], []byte{0})
		t.Name = strings.ToUpper(string(name))
	}
	t.BlockWeights, t.BlockBytes = traits.blockWeights, traits.blockBytes
	t.Decode = func(raw []byte, values []float32) {
		raw = raw[:t.Bytes(int64(len(values)))] // Go checks the bound that C will not
		purego.SyscallN(traits.toFloat,
			uintptr(unsafe.Pointer(&raw[0])), uintptr(unsafe.Pointer(&values[0])), uintptr(len(values)))
		runtime.KeepAlive(raw)
	}
	t.Encode = func(values []float32, rowLength int64) []byte {
		var importance []float32
		if l.needsImportance(kind) {
			importance = slices.Repeat([]float32{1}, int(rowLength))
		}
		raw := make([]byte, t.Bytes(int64(len(values))))
		l.quantise(kind, values, raw, 0, int64(len(values))/rowLength, rowLength, importance)
		return raw
	}
}

// Tensors lists the tensors of one GGUF file, whose content is read from file.
func (l *Library) Tensors(header *gguf.Header, file io.ReaderAt) []weights.Tensor {
	tensors := make([]weights.Tensor, len(header.Tensors))
	for i, tensor := range header.Tensors {
		tensors[i] = weights.Tensor{
			Name: tensor.Name, Shape: tensor.Shape, Type: l.Type(tensor.Type),
			Data: io.NewSectionReader(file, header.DataOffset+tensor.Offset, tensor.Bytes),
		}
	}
	return tensors
}
