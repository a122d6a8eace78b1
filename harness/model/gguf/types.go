package gguf

import "fmt"

// TensorType is how a tensor's weights are stored: ggml's ggml_type.
type TensorType uint32

// The types that census writes or names in code.
const (
	F32    TensorType = 0
	F16    TensorType = 1
	I8     TensorType = 24
	I16    TensorType = 25
	I32    TensorType = 26
	I64    TensorType = 27
	F64    TensorType = 28
	BF16   TensorType = 30
	F8E4M3 TensorType = 43
)

// ofFork marks a type whose number ggml has since given to another.
const ofFork TensorType = 1 << 30

// layout is a block of weights, after the structs of ggml-common.h.
type layout struct {
	name           string
	weights, bytes int64
	// floats are the weights, or the scales, that can be infinite or NaN.
	floats []float
}

// float locates the exponent of a number in a block. The number is not finite if all those bits are set.
type float struct {
	offset int64
	// exponent is a mask over the little-endian bytes from offset.
	exponent uint64
}

const (
	exponentF16  = 0x7c00
	exponentBF16 = 0x7f80
	exponentF32  = 0x7f80_0000
	exponentF64  = 0x7ff0 << 48
	exponentE8M0 = 0xff
	// E4M3 has no infinity, and is NaN only where its mantissa is full too.
	nanE4M3 = 0x7f
	// IQ1_M spreads its F16 scale over the top nibbles of four 16-bit words.
	exponentIQ1M = 0x7000_c000 << 32
)

// halves are F16 scales at the given offsets.
func halves(offsets ...int64) []float {
	floats := make([]float, len(offsets))
	for i, offset := range offsets {
		floats[i] = float{offset, exponentF16}
	}
	return floats
}

var layouts = [...]layout{
	F32:    {"F32", 1, 4, []float{{0, exponentF32}}},
	F16:    {"F16", 1, 2, halves(0)},
	2:      {"Q4_0", 32, 18, halves(0)},
	3:      {"Q4_1", 32, 20, halves(0, 2)},
	6:      {"Q5_0", 32, 22, halves(0)},
	7:      {"Q5_1", 32, 24, halves(0, 2)},
	8:      {"Q8_0", 32, 34, halves(0)},
	9:      {"Q8_1", 32, 36, halves(0, 2)},
	10:     {"Q2_K", 256, 84, halves(80, 82)},
	11:     {"Q3_K", 256, 110, halves(108)},
	12:     {"Q4_K", 256, 144, halves(0, 2)},
	13:     {"Q5_K", 256, 176, halves(0, 2)},
	14:     {"Q6_K", 256, 210, halves(208)},
	15:     {"Q8_K", 256, 292, []float{{0, exponentF32}}},
	16:     {"IQ2_XXS", 256, 66, halves(0)},
	17:     {"IQ2_XS", 256, 74, halves(0)},
	18:     {"IQ3_XXS", 256, 98, halves(0)},
	19:     {"IQ1_S", 256, 50, halves(0)},
	20:     {"IQ4_NL", 32, 18, halves(0)},
	21:     {"IQ3_S", 256, 110, halves(0)},
	22:     {"IQ2_S", 256, 82, halves(0)},
	23:     {"IQ4_XS", 256, 136, halves(0)},
	I8:     {"I8", 1, 1, nil},
	I16:    {"I16", 1, 2, nil},
	I32:    {"I32", 1, 4, nil},
	I64:    {"I64", 1, 8, nil},
	F64:    {"F64", 1, 8, []float{{0, exponentF64}}},
	29:     {"IQ1_M", 256, 56, []float{{48, exponentIQ1M}}},
	BF16:   {"BF16", 1, 2, []float{{0, exponentBF16}}},
	34:     {"TQ1_0", 256, 54, halves(52)},
	35:     {"TQ2_0", 256, 66, halves(64)},
	39:     {"MXFP4", 32, 17, []float{{0, exponentE8M0}}},
	40:     {"NVFP4", 64, 36, nil}, // ggml reads every byte as a finite scale
	41:     {"Q1_0", 128, 18, halves(0)},
	42:     {"Q2_0", 64, 18, halves(0)},
	F8E4M3: {"F8_E4M3", 1, 1, []float{{0, nanE4M3}}},
}

// Known is false for a withdrawn type, a fork's, or one newer than census.
func (t TensorType) Known() bool { return int(t) < len(layouts) && layouts[t].name != "" }

// unknownLayout takes a tensor as bare bytes, in which zeros can still be seen.
var unknownLayout = layout{weights: 1, bytes: 1}

func (t TensorType) layout() *layout {
	if !t.Known() {
		return &unknownLayout
	}
	return &layouts[t]
}

// isInteger is true of the types that hold indices, not weights.
func (t TensorType) isInteger() bool {
	return t.Known() && layouts[t].weights == 1 && layouts[t].floats == nil
}

func (t TensorType) String() string {
	if !t.Known() {
		return fmt.Sprintf("type %d", uint32(t&^ofFork))
	}
	return layouts[t].name
}

// Bytes is the room that some weights take, and 0 for a type that is not Known.
func (t TensorType) Bytes(weights int64) int64 {
	if !t.Known() {
		return 0
	}
	return weights / layouts[t].weights * layouts[t].bytes
}

// FileType names a whole file's quantisation: llama.cpp's llama_ftype, which is numbered apart from TensorType.
type FileType int64

var fileTypes = [...]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K",
	11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K",
	19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS", 23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL",
	26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M", 32: "BF16",
	33: "Q4_0_4_4", 34: "Q4_0_4_8", 35: "Q4_0_8_8", 36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4_MOE", 39: "NVFP4",
	40: "Q1_0", 41: "Q2_0", 42: "F8_E4M3",
}

// Known says whether the type has a name.
func (t FileType) Known() bool { return t >= 0 && int(t) < len(fileTypes) && fileTypes[t] != "" }

func (t FileType) String() string {
	if !t.Known() {
		return fmt.Sprintf("file type %d", int64(t))
	}
	return fileTypes[t]
}
