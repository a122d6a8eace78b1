package gguf

import (
	"bytes"
	"math/bits"
	"regexp"

	"census/harness/evidence"
)

const (
	// pageBytes is the least that a file system or a download leaves unwritten.
	pageBytes = 4096
	// A stretch that takes this much of a row beside it is no accident of the weights.
	tornBytes = 64
)

// tableName also knows the names in safetensors files, which share this scan.
var tableName = regexp.MustCompile(`embd\.weight$|^output\.weight$|\b(embed_tokens|lm_head|wte)\.`)

var zeroPage [pageBytes]byte

// zeroScan finds the stretches of a tensor in which every block's scale is zero. It looks at one block
// in each stride until it meets a zero, so a sound tensor costs next to nothing. Lengths are in blocks.
type zeroScan struct {
	layout *layout
	// isZero tests one block.
	isZero             func(block []byte) bool
	row, stride, total int64
	// isTable marks a tensor with a row for each token, which is often padded with zero rows.
	isTable bool

	seen int64
	// run is the length of the stretch that reaches the last block seen, and blank counts its blocks of zero bytes.
	run, blank int64
	// paddedRows is set where the first row ends in a zero, as every row does if the columns are padded.
	paddedRows bool
	zeros      int64
	torn       bool
}

func newZeroScan(tensor Tensor, layout *layout, isZero func([]byte) bool) *zeroScan {
	z := &zeroScan{layout: layout, isZero: isZero, total: tensor.Bytes / layout.bytes}
	rows := max(1, tensor.Elements()/max(1, tensor.rowLength()))
	z.row = max(1, z.total/rows)
	z.stride = min(z.row, pageBytes/layout.bytes)
	z.isTable = tableName.MatchString(tensor.Name)
	return z
}

// add takes the tensor's next whole blocks.
func (z *zeroScan) add(blocks []byte) {
	size := z.layout.bytes
	count := int64(len(blocks)) / size
	isZero := func(i int64) bool { return z.isZero(blocks[i*size : (i+1)*size]) }
	if last := z.row - 1 - z.seen; 0 <= last && last < count {
		z.paddedRows = isZero(last)
	}
	for i := int64(0); i < count; {
		if z.run == 0 {
			probe := min(i+z.stride, count) - 1
			if !isZero(probe) {
				i = probe + 1
				continue
			}
			for probe > i && isZero(probe-1) {
				probe--
			}
			i = probe
		}
		i += z.extend(blocks[i*size:])
		if i < count {
			z.end(z.seen + i)
			i++
		}
	}
	z.seen += count
	if z.seen == z.total {
		z.end(z.total)
	}
}

// extend adds the leading zero blocks to the open stretch, and returns their number.
func (z *zeroScan) extend(blocks []byte) (added int64) {
	size := z.layout.bytes
	for page := pageBytes / size * size; bytes.HasPrefix(blocks, zeroPage[:page]); blocks = blocks[page:] {
		added += page / size
	}
	z.blank += added
	for ; len(blocks) > 0 && z.isZero(blocks[:size]); blocks = blocks[size:] {
		added++
		if bytes.Equal(blocks[:size], zeroPage[:size]) {
			z.blank++
		}
	}
	z.run += added
	return added
}

// end closes the open stretch, which ends before the given block.
func (z *zeroScan) end(at int64) {
	length, blank, size := z.run, z.blank, z.layout.bytes
	z.run, z.blank = 0, 0
	if length < z.stride {
		return
	}
	head, tail := (z.row-(at-length)%z.row)%z.row, at%z.row
	// Unwritten bytes may cover only part of the first block and of the last.
	unwritten := blank >= length-2 && (length+2)*size >= pageBytes
	torn := unwritten && !z.paddedRows && max(head, tail)*size >= tornBytes
	padding := z.isTable && at == z.total && 2*length <= z.total
	switch {
	case torn || z.row == z.total:
		z.zeros += length
	case !padding:
		// Only whole rows count. How much of a sparse row looks like zeros depends on the type's block size.
		z.zeros += max(0, length-head-tail)
	}
	z.torn = z.torn || torn
}

func (z *zeroScan) share() float64 { return float64(z.zeros) / float64(max(1, z.total)) }

// zeroScans look for zeros in a tensor and, if it holds plain floats, for faint weights too.
type zeroScans struct{ exact, faint *zeroScan }

func newZeroScans(tensor Tensor) zeroScans {
	layout := tensor.Type.layout()
	scans := zeroScans{exact: newZeroScan(tensor, layout, layout.isZero)}
	if layout.weights == 1 && layout.floats != nil && layout.bytes > 1 { // FP8 weights have a scale apart
		scans.faint = newZeroScan(tensor, layout, layout.isFaint)
	}
	return scans
}

func (s zeroScans) add(blocks []byte) {
	s.exact.add(blocks)
	if s.faint != nil {
		s.faint.add(blocks)
	}
}

func (s zeroScans) result() evidence.Zeros {
	zeros := evidence.Zeros{Share: s.exact.share(), Torn: s.exact.torn}
	if s.faint != nil && s.faint.zeros > s.exact.zeros {
		zeros.Faint = s.faint.share()
	}
	return zeros
}

// isFaint is true of a plain float below 2^-13. Q6_K is the first to round a block of those to a scale of zero.
func (l *layout) isFaint(number []byte) bool {
	var word [8]byte
	copy(word[:], number)
	mask := l.floats[0].exponent
	shift := bits.TrailingZeros64(mask)
	exponent, bias := le.Uint64(word[:])&mask>>shift, mask>>shift/2
	return exponent < bias-13
}

// isZero goes by the scales, since a quantiser writes a block of zeros as a scale of zero beside other bytes.
func (l *layout) isZero(block []byte) bool {
	if l.floats == nil {
		return bytes.Equal(block, zeroPage[:len(block)])
	}
	for _, f := range l.floats {
		for i, magnitude := f.offset, f.exponent|(f.exponent-1); magnitude != 0; i, magnitude = i+1, magnitude>>8 {
			if block[i]&byte(magnitude) != 0 {
				return false
			}
		}
	}
	return true
}
