package kernel

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var minusInf, notANumber = float32(math.Inf(-1)), float32(math.NaN())

// awkwardRow has any length, alignment and spread, and may have ties, suppressed tokens or an order.
func awkwardRow(random *rand.Rand) []float32 {
	row := make([]float32, 20+random.IntN(2000))[random.IntN(20):]
	spread, centre, kind := math.Pow(10, random.Float64()*4-2), random.NormFloat64()*30, random.IntN(5)
	for i := range row {
		row[i] = float32(centre + random.NormFloat64()*spread)
		if kind == 0 {
			row[i] = float32(math.Round(float64(row[i])))
		} else if kind == 1 && i > 0 && random.IntN(20) > 0 {
			row[i] = minusInf
		}
	}
	if kind == 2 {
		slices.Sort(row)
	}
	return row
}

func TestTopEqualsSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		row, k := awkwardRow(random), 1+random.IntN(120)
		row[random.IntN(len(row))] = notANumber
		want := []Entry{}
		for token, logit := range row {
			if logit > minusInf {
				want = append(want, Entry{int32(token), logit})
			}
		}
		slices.SortStableFunc(want, func(a, b Entry) int { return cmp.Compare(b.Logit, a.Logit) })
		for _, l := range available() {
			require.Equal(t, want[:min(k, len(want))], l.top([]Entry{}, row, k), l.name)
		}
	}
}

func TestSumsEqualThePortableOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 500 {
		row := awkwardRow(random)
		shift := slices.Max(row)
		want := portable.sums(nil, row, shift)
		require.Len(t, want, (len(row)+Block-1)/Block)
		for _, l := range available() {
			for block, got := range l.sums(nil, row, shift) {
				// The exponent's own rounding grows with its size.
				sum := float64(want[block])
				require.InDelta(t, sum, got, 1e-36+sum*(6e-7+1.5e-7*math.Abs(math.Log(sum+1e-40))), l.name)
			}
		}
	}
}

func TestSumsKeepNaNAndDropSuppressedTokens(t *testing.T) {
	for _, l := range available() {
		for token := range 2*Block + 3 {
			row := slices.Repeat([]float32{minusInf}, 2*Block+3)
			row[token] = 7
			want := make([]float32, 3)
			want[token/Block] = 1
			assert.Equal(t, want, l.sums(nil, row, 7), l.name)

			row[token] = notANumber
			assert.True(t, math.IsNaN(float64(l.sums(nil, row, 7)[token/Block])), l.name)
		}
	}
}

func BenchmarkRow(b *testing.B) {
	random, row := rand.New(rand.NewPCG(3, 3)), make([]float32, 151_936)
	for i := range row {
		row[i] = float32(random.NormFloat64() * 3)
	}
	var top []Entry
	var sums []float32
	for _, l := range available() {
		b.Run("top/"+l.name, func(b *testing.B) {
			for b.Loop() {
				top = l.top(top, row, 97)
			}
		})
		b.Run("sums/"+l.name, func(b *testing.B) {
			for b.Loop() {
				sums = l.sums(sums, row, 20)
			}
		})
	}
}

func TestEveryImplementationWidensEveryValue(t *testing.T) {
	const count = 1<<16 + 3
	var narrow []byte
	for i := range count {
		narrow = binary.LittleEndian.AppendUint16(narrow, uint16(i))
	}
	for _, l := range available() {
		wide := make([]float32, count+1)
		l.widenRow(wide[:count], narrow)
		for i, value := range wide[:count] {
			require.Equal(t, uint32(i)<<16, math.Float32bits(value), l.name)
		}
		require.Zero(t, wide[count], l.name)
	}
}
