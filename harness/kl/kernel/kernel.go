// Package kernel holds the loops that touch every logit: widening it, finding the largest, and summing
// exponentials. They run on AVX-512 or AVX2 where the CPU has it, and in plain Go elsewhere.
package kernel

import (
	"encoding/binary"
	"math"
	"slices"
)

//go:generate go run -C gen . -out ../vector_amd64.s -stubs ../vector_amd64.go -pkg kernel

// Block is how many neighbouring logits share one sum.
const Block = 64

// loops is one implementation. Its functions take whole blocks only.
type loops struct {
	name string
	// indexAbove is the index of the first value above the threshold, or len(values).
	indexAbove func(values []float32, threshold float32) int
	// expSums sets each sum to that of exp(value - shift) over its block. No value is above shift.
	expSums func(sums, values []float32, shift float32)
	// widen fills wide from as many bfloat16 values.
	widen func(wide []float32, narrow []byte)
}

var (
	portable = loops{"portable", indexAbovePortable, expSumsPortable, widenPortable}
	best     = available()[0]
)

// Name says which instructions this CPU uses.
func Name() string { return best.name }

// Entry is a token and its logit.
type Entry struct {
	Token int32
	Logit float32
}

// Top returns the k largest logits of a row in the storage of top, largest first, with ties in
// order of token. NaN and -Inf are never among them, so there may be fewer.
func Top(top []Entry, row []float32, k int) []Entry { return best.top(top, row, k) }

func (l loops) top(top []Entry, row []float32, k int) []Entry {
	top = top[:0]
	threshold := float32(math.Inf(-1))
	for token := 0; ; token++ {
		token += l.next(row[token:], threshold)
		if token == len(row) {
			return top
		}
		top = append(top[:min(len(top), k-1)], Entry{})
		place := len(top) - 1
		for ; place > 0 && top[place-1].Logit < row[token]; place-- {
			top[place] = top[place-1]
		}
		top[place] = (Entry{int32(token), row[token]})
		if len(top) == k {
			threshold = top[k-1].Logit
		}
	}
}

func (l loops) next(values []float32, threshold float32) int {
	whole := len(values) / Block * Block
	if index := l.indexAbove(values[:whole], threshold); index < whole {
		return index
	}
	return whole + indexAbovePortable(values[whole:], threshold)
}

// ExpSums returns the sum of exp(logit - shift) for each Block of a row, in the storage of sums.
// No logit may be above shift. -Inf counts as zero, and a NaN makes its block's sum NaN.
func ExpSums(sums, row []float32, shift float32) []float32 { return best.sums(sums, row, shift) }

func (l loops) sums(sums, row []float32, shift float32) []float32 {
	whole, blocks := len(row)/Block, (len(row)+Block-1)/Block
	sums = slices.Grow(sums[:0], blocks)[:blocks]
	l.expSums(sums[:whole], row, shift)
	expSumsPortable(sums[whole:], row[whole*Block:], shift)
	return sums
}

// Widen fills wide from little-endian bfloat16 values, each of which is the upper half of its float32.
func Widen(wide []float32, narrow []byte) { best.widenRow(wide, narrow) }

func (l loops) widenRow(wide []float32, narrow []byte) {
	whole := len(wide) / Block * Block
	l.widen(wide[:whole], narrow[:2*whole])
	widenPortable(wide[whole:], narrow[2*whole:])
}

func widenPortable(wide []float32, narrow []byte) {
	for i := range wide {
		wide[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(narrow[2*i:])) << 16)
	}
}

func indexAbovePortable(values []float32, threshold float32) int {
	for i, value := range values {
		if value > threshold {
			return i
		}
	}
	return len(values)
}

func expSumsPortable(sums, values []float32, shift float32) {
	for block := range sums {
		var sum float64
		for _, value := range values[block*Block : min(len(values), (block+1)*Block)] {
			sum += math.Exp(float64(value - shift))
		}
		sums[block] = float32(sum)
	}
}
