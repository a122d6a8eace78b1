package weights

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/x448/float16"
)

// Type is a way of storing weights. There is one value for each type, so pointers can be compared.
type Type struct {
	Name string
	// A block holds BlockWeights weights in BlockBytes bytes.
	BlockWeights, BlockBytes int64
	// Decode turns whole blocks into numbers. It is nil for a type that census cannot read.
	Decode func(raw []byte, values []float32)
	// Encode stores whole rows of finite numbers. It is set wherever Decode is.
	Encode func(values []float32, rowLength int64) []byte

	once    sync.Once
	typical float64
}

// Bytes is the room that some weights take.
func (t *Type) Bytes(weights int64) int64 { return weights / t.BlockWeights * t.BlockBytes }

// Fits reports whether rows of this length are whole blocks.
func (t *Type) Fits(rowLength int64) bool { return rowLength%t.BlockWeights == 0 }

// IsQuantised is false for the plain floats.
func (t *Type) IsQuantised() bool { return t.BlockWeights > 1 }

// TypicalError is the relative RMS error that the type leaves in normally distributed weights.
func (t *Type) TypicalError() float64 {
	t.once.Do(func() {
		const count, usualSize = 4096, 0.02
		random := rand.New(rand.NewPCG(1, 1))
		values := make([]float32, count*t.BlockWeights/min(t.BlockWeights, 32))
		for i := range values {
			values[i] = float32(usualSize * random.NormFloat64())
		}
		t.typical = math.Sqrt(t.loss(values) / dot(values, values))
	})
	return t.typical
}

// loss is the sum of squared errors from storing one row in this type.
func (t *Type) loss(row []float32) float64 {
	stored := make([]float32, len(row))
	t.Decode(t.Encode(row, int64(len(row))), stored)
	return distance(row, stored)
}

// The plain floats, which need no library.
var (
	F32 = &Type{Name: "F32", BlockWeights: 1, BlockBytes: 4, Decode: decodeF32, Encode: encodeF32}
	F16 = halfType("F16",
		func(bits uint16) float32 { return float16.Frombits(bits).Float32() },
		func(value float32) uint16 { return float16.Fromfloat32(value).Bits() })
	BF16 = halfType("BF16",
		func(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) },
		func(value float32) uint16 { return uint16((math.Float32bits(value) + 1<<15) >> 16) })
)

// TypeNamed gives a plain float by its name, and for any other name a type that cannot be decoded.
func TypeNamed(name string) *Type {
	for _, plain := range []*Type{F32, F16, BF16} {
		if plain.Name == name {
			return plain
		}
	}
	return &Type{Name: name, BlockWeights: 1}
}

func decodeF32(raw []byte, values []float32) {
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
	}
}

func encodeF32(values []float32, _ int64) []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, values) // floats have a fixed size
	return raw
}

// halfType decodes through a table, four weights at a time, since that is where a comparison spends its time.
func halfType(name string, widen func(uint16) float32, narrow func(float32) uint16) *Type {
	tableOf := sync.OnceValue(func() *[1 << 16]float32 {
		table := new([1 << 16]float32)
		for bits := range table {
			table[bits] = widen(uint16(bits))
		}
		return table
	})
	decode := func(raw []byte, values []float32) {
		table := tableOf()
		for ; len(values) >= 4 && len(raw) >= 8; raw, values = raw[8:], values[4:] {
			four := binary.LittleEndian.Uint64(raw)
			values[0], values[1] = table[uint16(four)], table[uint16(four>>16)]
			values[2], values[3] = table[uint16(four>>32)], table[four>>48]
		}
		for i := range values {
			values[i] = table[binary.LittleEndian.Uint16(raw[2*i:])]
		}
	}
	encode := func(values []float32, _ int64) []byte {
		raw := make([]byte, 0, 2*len(values))
		for _, value := range values {
			raw = binary.LittleEndian.AppendUint16(raw, narrow(value))
		}
		return raw
	}
	return &Type{Name: name, BlockWeights: 1, BlockBytes: 2, Decode: decode, Encode: encode}
}
