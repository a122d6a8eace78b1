package libllama

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/ebitengine/purego"
)

// ErrNotLoaded is a checkpoint that the library refuses.
var ErrNotLoaded = errors.New("failed to load model")

// Close frees the context and its model, so that the process can load another.
func (c *Context) Close() error {
	if err := c.model.library.free("llama_free", c.pointer); err != nil {
		return err
	}
	err := c.model.library.free("llama_model_free", c.model.pointer)
	_ = c.model.library.free("malloc_trim", 0) // only glibc has it, and needs it to give the memory back
	return err
}

func (l *Library) free(function string, argument uintptr) error {
	address, err := l.symbol(function)
	if err == nil {
		purego.SyscallN(address, argument)
	}
	return err
}

// noDevices is an empty list of devices, which ends at a null pointer.
var noDevices [1]uintptr

// hideDevices gives a model no device but the CPU. With no layer on a GPU, llama.cpp would still send it large batches.
func (d *defaults) hideDevices() {
	binary.NativeEndian.PutUint64(d[:], uint64(uintptr(unsafe.Pointer(&noDevices))))
}
