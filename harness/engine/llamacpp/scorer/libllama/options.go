package libllama

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"github.com/ebitengine/purego"
)

// CacheTypes are the types that llama.cpp's programs allow for a KV cache, with ggml's number for each.
var CacheTypes = map[string]int{
	"f32":    0,
	"f16":    1,
	"q4_0":   2,
	"q4_1":   3,
	"q5_0":   6,
	"q5_1":   7,
	"q8_0":   8,
	"iq4_nl": 20,
	"bf16":   30,
}

// Options are the knobs beyond sizes and threads. The zero value of each leaves the library's default.
// The library's log shows whether they took effect, and the caller should look.
type Options struct {
	// CacheK and CacheV are keys of CacheTypes.
	CacheK         string `json:"cache_k,omitempty"`
	CacheV         string `json:"cache_v,omitempty"`
	FlashAttention *bool  `json:"flash_attention,omitempty"`
	// OnCPU has regular expressions for the names of tensors that stay off the GPU.
	OnCPU []string `json:"on_cpu,omitempty"`
	// NoDevices keeps all the work off every GPU.
	NoDevices bool `json:"no_devices,omitempty"`
}

// find gives the offset of the one place where a pattern starts on a boundary of so many bytes, or -1.
func (d *defaults) find(pattern []byte, alignment int) int {
	found := -1
	for at := 0; at < len(d); at += alignment {
		if bytes.HasPrefix(d[at:], pattern) {
			if found >= 0 {
				return -1
			}
			found = at
		}
	}
	return found
}

// nullPair is the length of a callback and its data.
const nullPair = 16

func afterNullPair(values ...byte) []byte { return append(make([]byte, nullPair), values...) }

func words(values ...int32) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, values) // Numbers cannot fail to encode.
	return data
}

func (d *defaults) setOptions(options Options) error {
	if err := d.setCacheTypes(options.CacheK, options.CacheV); err != nil {
		return err
	}
	if options.FlashAttention == nil {
		return nil
	}
	return d.setFlashAttention(*options.FlashAttention)
}

// setCacheTypes expects type_k and type_v, both F16, after cb_eval and its data.
func (d *defaults) setCacheTypes(names ...string) error {
	at := d.find(afterNullPair(words(1, 1)...), 8)
	for i, name := range names {
		if name == "" {
			continue
		}
		if at < 0 {
			return unsupported("census cannot find the KV cache's types among this libllama's parameters")
		}
		d.set((at+nullPair)/4+i, CacheTypes[name])
	}
	return nil
}

func (d *defaults) setFlashAttention(on bool) error {
	value := 0
	if on {
		value = 1
	}
	// The types of rope scaling, pooling, attention and flash attention are all unspecified, and rope_freq_base is
	// zero.
	if at := d.find(words(-1, -1, -1, -1, 0), 4); at >= 0 {
		d.set(at/4+3, value)
		return nil
	}
	// Until August 2025 it was a boolean, between embeddings and offload_kqv on one side and no_perf, op_offload and
	// swa_full on the other.
	if at := d.find(afterNullPair(0, 1, 0, 1, 1, 1), 8); at >= 0 {
		d[at+nullPair+2] = byte(value)
		return nil
	}
	return unsupported("census cannot find flash attention among this libllama's parameters")
}

// override is llama_model_tensor_buft_override.
type override struct {
	pattern    *byte
	bufferType uintptr
}

// keepOnCPU points tensor_buft_overrides, the second of the model's parameters, at a list.
// The library keeps that pointer, so the list must live as long as the model.
func (l *Library) keepOnCPU(d *defaults, patterns []string) ([]override, error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	address, err := l.symbol("ggml_backend_cpu_buffer_type")
	if err != nil {
		return nil, err
	}
	cpu, _, _ := purego.SyscallN(address)
	list := make([]override, len(patterns)+1) // A null pattern ends it.
	for i, pattern := range patterns {
		list[i] = override{unsafe.StringData(pattern + "\x00"), cpu}
	}
	binary.NativeEndian.PutUint64(d[8:], uint64(uintptr(unsafe.Pointer(&list[0]))))
	return list, nil
}
