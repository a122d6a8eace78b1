package libllama

import (
	"encoding/binary"
	"slices"
)

// defaults is a parameter struct as opaque bytes, with room to spare.
// Its layout changes every few weeks, so census sets only fields that it finds at their known values.
type defaults [1024]byte

func (l *Library) defaults(function string) (*defaults, error) {
	address, err := l.symbol(function)
	if err != nil {
		return nil, err
	}
	return callForDefaults(address), nil
}

func (d *defaults) field(index int) int32 { return int32(binary.NativeEndian.Uint32(d[4*index:])) }

func (d *defaults) set(index, value int) { binary.NativeEndian.PutUint32(d[4*index:], uint32(value)) }

// startWith checks the leading 32-bit fields, each against the values that it is known to have had.
func (d *defaults) startWith(what string, known ...[]int32) error {
	if d.outgrown() {
		return unsupported("this libllama's %s parameters have outgrown what census can pass", what)
	}
	for index, values := range known {
		if !slices.Contains(values, d.field(index)) {
			return unsupported("this libllama's %s parameters have a layout that census does not know", what)
		}
	}
	return nil
}

// forModel expects two null pointers, n_gpu_layers and split_mode.
func (d *defaults) forModel(gpuLayers int) error {
	null := []int32{0}
	if err := d.startWith("model", null, null, null, null, []int32{0, 999, -1}, []int32{1}); err != nil {
		return err
	}
	d.set(4, gpuLayers)
	return nil
}

// forContext expects n_ctx, n_batch, n_ubatch and n_seq_max.
func (d *defaults) forContext(shape Shape) error {
	if err := d.startWith("context", []int32{512}, []int32{2048}, []int32{512}, []int32{1}); err != nil {
		return err
	}
	for index, value := range []int{shape.Lanes * shape.Length, shape.Batch, shape.Batch, shape.Lanes} {
		d.set(index, value)
	}
	return nil
}

// trimSlidingWindow turns swa_full off, as llama.cpp's programs do, and reports whether it did.
// Left on it costs only memory. It stays on in builds that have a flash_attn among these booleans,
// which is as well: their trimmed cache can run out of room.
func (d *defaults) trimSlidingWindow() bool {
	// Two null pointers, then embeddings, offload_kqv, no_perf, op_offload and swa_full.
	pattern := afterNullPair(0, 1, 1, 1, 1)
	at := d.find(pattern, 8)
	if at < 0 {
		return false
	}
	d[at+len(pattern)-1] = 0
	return true
}
