package llamacpp

import (
	"sync"

	"census/harness/engine"
	"census/harness/evidence"
)

// markers go from cause to symptom: a model that does not fit also "failed to load".
var markers = sync.OnceValue(func() []engine.Marker {
	return []engine.Marker{
		engine.NewMarker(
			`(?i)out of (device |host )?memory|ErrorOutOf(Device|Host)Memory|(failed|unable) to allocate|std::bad_alloc|cannot allocate memory`,
			evidence.CauseOutOfMemory, "llama.cpp ran out of memory",
			"lower n-gpu-layers for this checkpoint, ubatch-size or the context, or free the GPU with stop_units"),
		engine.NewMarker(
			`(?i)(CUDA|ROCm|HIP) error|ErrorDeviceLost|Memory access fault by GPU|GPU Hang|HSA_STATUS_ERROR`,
			evidence.CauseGPUFault, "the GPU reported a fault",
			"look in `journalctl -k`, and check that the image supports this GPU"),
		engine.NewMarker(`(?i)permission denied`,
			evidence.CausePermission, "llama.cpp was denied a file or a device", "run `census doctor`"),
		engine.NewMarker(`error: (invalid|unknown) argument|error while handling argument|error: invalid parameter`,
			evidence.CauseBadInput, "this build of llama.cpp refused one of its flags",
			"check the knobs against the --help of the image's programs"),
		engine.NewMarker(`unknown (model architecture|pre-tokenizer type)|invalid ggml type`,
			evidence.CauseUnsupported,
			"this build of llama.cpp does not know the checkpoint's architecture, tokenizer or tensor types",
			"use a newer image, or the fork that made the file"),
		engine.NewMarker(`error while loading shared libraries|no backends are loaded|version .GLIBC_[\d.]+' not found`,
			evidence.CauseUnsupported, "the image lacks a library that llama.cpp or census needs",
			"use a stock llama.cpp image with glibc 2.34 or newer"),
		engine.NewMarker(`failed to find a memory slot`,
			evidence.CauseUnsupported,
			"llama.cpp's KV cache ran out of room, as that of older builds does with a sliding window",
			"use a newer image, or set the knob `swa-full: true`"),
		engine.NewMarker(`V cache quantization requires flash_attn|quantized V cache .* requires Flash Attention`,
			evidence.CauseBadInput, "a quantised cache-type-v needs flash attention", "turn the knob flash-attn on"),
		engine.NewMarker(`cache type \w+ with block size \d+ does not divide`,
			evidence.CauseBadInput, "the model's attention heads are too narrow for this cache type",
			"use f16 or bf16 for the KV cache"),
		engine.NewMarker(`error loading model|failed to load model|unable to load model`,
			evidence.CauseBadCheckpoint, "llama.cpp could not load the checkpoint", "run `census run verify`"),
	}
})
