package gguf

import (
	"cmp"
	"slices"

	"census/harness/evidence"
)

// WeightScan looks for weights and scales that are infinite or NaN, and for stretches of zeros. Write it the whole
// file, in pieces of any size. It copies nothing but a block that spans two pieces.
type WeightScan struct {
	// Spoiled lists the tensors found so far, in the order of the file.
	Spoiled []Spoiled
	// Zeros holds, by name, the tensors found so far that have stretches of zeros.
	Zeros map[string]evidence.Zeros
	// PackedIntegers takes integer tensors for quantised weights, and not for indices.
	PackedIntegers bool

	pending []Tensor
	// at is the next byte, counted like a tensor's Offset.
	at      int64
	partial []byte
	zeros   zeroScans
}

// Spoiled is a tensor that holds numbers which are not finite.
type Spoiled struct {
	Tensor
	Count int64
}

// NewWeightScan leaves out any tensor that overlaps an earlier one.
func NewWeightScan(header *Header) *WeightScan {
	scan, end := &WeightScan{Zeros: map[string]evidence.Zeros{}, at: -header.DataOffset}, int64(0)
	byOffset := func(a, b Tensor) int { return cmp.Compare(a.Offset, b.Offset) }
	for _, tensor := range slices.SortedStableFunc(slices.Values(header.Tensors), byOffset) {
		if tensor.Offset >= end {
			scan.pending, end = append(scan.pending, tensor), tensor.Offset+tensor.Bytes
		}
	}
	return scan
}

// Write never fails.
func (s *WeightScan) Write(data []byte) (int, error) {
	start := s.at
	s.at += int64(len(data))
	for ; len(s.pending) > 0 && s.pending[0].Offset < s.at; s.pending = s.pending[1:] {
		tensor := s.pending[0]
		end := tensor.Offset + tensor.Bytes
		if tensor.Offset >= start {
			s.partial, s.zeros = nil, newZeroScans(tensor)
		}
		s.scan(tensor, data[max(tensor.Offset, start)-start:min(end, s.at)-start])
		if end > s.at {
			break
		}
		if zeros := s.zeros.result(); zeros.Share+zeros.Faint > 0 && (s.PackedIntegers || !tensor.Type.isInteger()) {
			s.Zeros[tensor.Name] = zeros
		}
	}
	return len(data), nil
}

// scan takes the next bytes of a tensor.
func (s *WeightScan) scan(tensor Tensor, data []byte) {
	layout := tensor.Type.layout()
	block, count := int(layout.bytes), int64(0)
	if len(s.partial) > 0 {
		more := min(block-len(s.partial), len(data))
		s.partial, data = append(s.partial, data[:more]...), data[more:]
		if len(s.partial) < block {
			return
		}
		count = layout.countNotFinite(s.partial)
		s.zeros.add(s.partial)
	}
	whole := len(data) - len(data)%block
	s.partial = append(s.partial[:0], data[whole:]...)
	s.zeros.add(data[:whole])
	count += layout.countNotFinite(data[:whole])
	if count == 0 {
		return
	}
	if len(s.Spoiled) == 0 || s.Spoiled[len(s.Spoiled)-1].Offset != tensor.Offset {
		s.Spoiled = append(s.Spoiled, Spoiled{Tensor: tensor})
	}
	s.Spoiled[len(s.Spoiled)-1].Count += count
}

func (l *layout) countNotFinite(blocks []byte) (count int64) {
	for _, float := range l.floats {
		if l.weights == 1 {
			blocks = float.skipFinite(blocks, l.bytes)
		}
		switch {
		case float.exponent>>8 == 0:
			count += countSet(blocks, float, l.bytes, func(data []byte) byte { return data[0] })
		case float.exponent>>16 == 0:
			count += countSet(blocks, float, l.bytes, le.Uint16)
		case float.exponent>>32 == 0:
			count += countSet(blocks, float, l.bytes, le.Uint32)
		default:
			count += countSet(blocks, float, l.bytes, le.Uint64)
		}
	}
	return count
}

func countSet[Word uint8 | uint16 | uint32 | uint64](
	blocks []byte, f float, stride int64, load func([]byte) Word,
) (count int64) {
	exponent := Word(f.exponent)
	for at := f.offset; at < int64(len(blocks)); at += stride {
		if load(blocks[at:])&exponent == exponent {
			count++
		}
	}
	return count
}

// skipFinite passes over plain floats of the given size, 32 bytes at a time, up to the first that is not finite.
// Adding one to an exponent whose bits are all set carries into the sign's place.
func (f float) skipFinite(floats []byte, size int64) []byte {
	exponents := f.exponent
	for bits := 8 * size; bits < 64; bits *= 2 {
		exponents |= exponents << bits
	}
	ones := exponents &^ (exponents << 1)
	signs := exponents + ones
	for ; len(floats) >= 32; floats = floats[32:] {
		carries := (le.Uint64(floats)&exponents + ones) | (le.Uint64(floats[8:])&exponents + ones) |
			(le.Uint64(floats[16:])&exponents + ones) | (le.Uint64(floats[24:])&exponents + ones)
		if carries&signs != 0 {
			break
		}
	}
	return floats
}
