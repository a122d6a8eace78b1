package stats

import (
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/evidence"
)

const realWindows, realWindow = 45, 255

// realPasses reads what census measured of SmolLM2-135M-Instruct, as F16, Q4_K_M and Q4_0, under llama.cpp build 9222.
// The text was the demo's corpus followed by Go source of census. The file holds the three positions.bin
// one after another, with Δp left out and KL and NLL cut to 8 bits of mantissa so that it compresses.
func realPasses(t *testing.T) passes {
	t.Helper()
	file, err := os.Open("testdata/smollm2.positions.gz")
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	content, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	all, err := evidence.DecodePositions(content)
	require.NoError(t, err)
	const n = realWindows * realWindow
	require.Len(t, all, 3*n)
	return passes{all[:n], all[n : 2*n], all[2*n:]}
}

// TestCoverageOnRealRecords takes the real windows for all the text there is, and draws corpora from them.
func TestCoverageOnRealRecords(t *testing.T) {
	all := realPasses(t)
	a, err := Against(all.reference, all.a)
	require.NoError(t, err)
	b, err := Against(all.reference, all.b)
	require.NoError(t, err)
	want := truth{against: a, between: evidence.Metrics{
		evidence.PPLRatio: b[evidence.PPL] / a[evidence.PPL],
		evidence.KLMean:   b[evidence.KLMean] - a[evidence.KLMean],
		evidence.Top1:     b[evidence.Top1] - a[evidence.Top1],
	}}
	// Windows come singly, as if spread over a large corpus, or in runs that adjoined, which keeps what neighbours share.
	for _, c := range []struct {
		windows, run uint32
		least        float64
	}{
		{15, 1, 93}, {64, 1, 93}, {120, 4, 93},
		// So few runs are too few topics, and fall short as docs/statistics.md says.
		{30, 4, 85}, {15, 4, 77},
	} {
		t.Run(fmt.Sprintf("%d windows in runs of %d", c.windows, c.run), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(1, 2))
			var p passes
			assertCoverage(t, c.least, want, func() passes {
				p = passes{p.reference[:0], p.a[:0], p.b[:0]}
				start := 0
				for sequence := range c.windows {
					if start = (start + realWindow) % len(all.a); sequence%c.run == 0 {
						start = random.IntN(realWindows) * realWindow
					}
					for i := start; i < start+realWindow; i++ {
						reference, a, b := all.reference[i], all.a[i], all.b[i]
						reference.Sequence, a.Sequence, b.Sequence = sequence, sequence, sequence
						p = passes{append(p.reference, reference), append(p.a, a), append(p.b, b)}
					}
				}
				return p
			})
		})
	}
}
