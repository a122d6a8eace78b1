package weights

import (
	"bytes"
	"context"
	"io"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas/gonum"
)

const (
	// chunkWeights are read at a time, and stepWeights decoded at a time so that they stay in the processor's cache.
	chunkWeights, stepWeights = 1 << 17, 1 << 12
	// The first startLength weights of up to maxStarts rows are kept, to find a row that has changed places.
	startLength, maxStarts = 32, 1 << 16
	// markLength weights tell a tensor from the others.
	markLength = 256
)

// rowSums are sums over a row of A, called a, and the difference d between B's row and that.
type rowSums struct{ aa, ad, dd float32 }

// sums are rowSums over many rows.
type sums struct{ aa, ad, dd float64 }

func (s *sums) add(row rowSums) {
	s.aa += float64(row.aa)
	s.ad += float64(row.ad)
	s.dd += float64(row.dd)
}

func (s sums) bb() float64 { return max(0, s.aa+2*s.ad+s.dd) }

func (s sums) cosine() float64 { return (s.aa + s.ad) / math.Sqrt(s.aa*s.bb()) }

// relative is the error that a sum of squared differences stands for. Beside zeros, any other weights count as 100%.
func (s sums) relative(squares float64) float64 {
	if s.aa == 0 {
		return math.Ceil(min(squares, 1))
	}
	return math.Sqrt(squares / s.aa)
}

// scan is one worker's memory, and what it has seen of the pair in hand.
type scan struct {
	options Options
	a, b    Tensor
	rows    []rowSums
	// starts holds the first weights of A's rows.
	starts []float32

	rawA, rawB       []byte
	valuesA, valuesB []float32
}

func (s *scan) compare(ctx context.Context, p *pair) (err error) {
	s.a, s.b = p.a, p.b
	if s.options.Sample {
		if s.a, err = sample(p.a); err != nil {
			return err
		}
		if s.b, err = sample(p.b); err != nil {
			return err
		}
	}
	if err := s.read(ctx, p); err != nil {
		return err
	}
	return s.judge(p.finding)
}

// sample fetches a run of rows from the middle of a tensor, which is about 0.6% of a small one and less of a large one.
// The run starts where an attention head would, since the commonest permutation stays within a head.
func sample(t Tensor) (Tensor, error) {
	const fewest, most, oneIn, headRows = 2, 16, 160, 256
	count := min(max(t.Rows()/oneIn, fewest), most, t.Rows())
	raw := make([]byte, count*t.rowBytes())
	err := t.readRows(raw, t.Rows()/2/headRows*headRows)
	t.Shape, t.Data = []int64{t.RowLength(), count}, io.NewSectionReader(bytes.NewReader(raw), 0, int64(len(raw)))
	return t, err
}

func resized[T any](buffer []T, length int64) []T {
	return slices.Grow(buffer[:0], int(length))[:length]
}

// read fills in the sums of every row, and the pair's marks.
func (s *scan) read(ctx context.Context, p *pair) error {
	rows, length := s.a.Rows(), s.a.RowLength()
	chunkRows, stepRows := max(1, chunkWeights/length), max(1, stepWeights/length)
	s.rows, s.starts = resized(s.rows, rows)[:0], s.starts[:0]
	for first := int64(0); first < rows; first += chunkRows {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		count := min(chunkRows, rows-first)
		s.rawA, s.rawB = resized(s.rawA, count*s.a.rowBytes()), resized(s.rawB, count*s.b.rowBytes())
		if err := s.a.readRows(s.rawA, first); err != nil {
			return err
		}
		if err := s.b.readRows(s.rawB, first); err != nil {
			return err
		}
		for row := int64(0); row < count; row += stepRows {
			step := min(stepRows, count-row)
			s.valuesA, s.valuesB = resized(s.valuesA, step*length), resized(s.valuesB, step*length)
			s.a.Type.Decode(s.rawA[row*s.a.rowBytes():], s.valuesA)
			s.b.Type.Decode(s.rawB[row*s.b.rowBytes():], s.valuesB)
			if first+row <= rows/2 && rows/2 < first+row+step {
				end := min(markLength, len(s.valuesA))
				p.markA, p.markB = slices.Clone(s.valuesA[:end]), slices.Clone(s.valuesB[:end])
			}
			s.addRows(int(length))
		}
	}
	return nil
}

// blas has vector code for dot and axpy.
var blas gonum.Implementation

// addRows takes the rows that have just been decoded. It overwrites B's with the difference.
func (s *scan) addRows(length int) {
	blas.Saxpy(len(s.valuesA), -1, s.valuesA, 1, s.valuesB, 1)
	for at := 0; at < len(s.valuesA); at += length {
		a, d := s.valuesA[at:at+length], s.valuesB[at:at+length]
		if length >= startLength && len(s.rows) < maxStarts {
			s.starts = append(s.starts, a[:startLength]...)
		}
		s.rows = append(s.rows, rowSums{
			aa: blas.Sdot(length, a, 1, a, 1), ad: blas.Sdot(length, a, 1, d, 1), dd: blas.Sdot(length, d, 1, d, 1),
		})
	}
}

func dot(a, b []float32) float64 { return blas.Dsdot(len(a), a, 1, b, 1) }

// distance is the sum of squared differences.
func distance(a, b []float32) (sum float64) {
	for i := range a {
		difference := float64(a[i]) - float64(b[i])
		sum += difference * difference
	}
	return sum
}
