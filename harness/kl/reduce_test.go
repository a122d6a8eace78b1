package kl

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"census/harness/dev/logitstest"
)

func compareRows(position int, reference, candidate []float32) comparison {
	var writer reducer
	writer.summarise(Row{position, slices.Clone(reference), Impossible}, 0)
	reader := reducer{record: writer.record}
	return reader.compare(Row{position, slices.Clone(candidate), Impossible}, 0)
}

func TestMeanKLIsWithinAPercentOfTheFullVocabularys(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		name        string
		noise, rare float64
	}{{"fine", 0.03, 0}, {"coarse", 0.5, 0}, {"1% to a rare token", 0, 0.01}, {"both", 0.03, 0.01}} {
		var form estimate
		var exact, estimated float64
		comparisons := make([]comparison, 1000)
		for i := range comparisons {
			reference := logitstest.Zipf(random, 3000)
			candidate := logitstest.WithNoise(random, reference, c.noise)
			if c.rare > 0 {
				candidate[2999] = candidate[0] +
					float32(math.Log(c.rare/(1-c.rare)/logitstest.Probabilities(candidate)[0]))
			}
			p, q := logitstest.Probabilities(reference), logitstest.Probabilities(candidate)
			exact += stat.KullbackLeibler(p, q)
			comparisons[i] = compareRows(i, reference, candidate)
			form.add(&comparisons[i])
			require.InDelta(t, -math.Log(q[0]), comparisons[i].nll, 1e-5)
			require.InDelta(t, -math.Log(p[0]), comparisons[i].referenceNLL, 1e-5)
			require.Equal(t, floats.MaxIdx(p) == floats.MaxIdx(q), comparisons[i].sameTop)
		}
		for i := range comparisons {
			estimated += float64(form.kl(&comparisons[i]))
		}
		assert.InEpsilon(t, exact, estimated, 0.01, c.name)
		assert.Equal(t, c.rare > 0, form.needsDirect(), c.name)
	}
}

func TestARowAgainstItselfDiffersByNothing(t *testing.T) {
	for name, logits := range map[string][]float32{
		"usual":       logitstest.Zipf(rand.New(rand.NewPCG(2, 2)), 3000),
		"all tied":    make([]float32, 500),
		"no tail":     {1, 3, 2},
		"suppressed":  append([]float32{1, 2}, slices.Repeat([]float32{Impossible}, 300)...),
		"a vast lead": append([]float32{500}, make([]float32, 300)...),
	} {
		c := compareRows(0, logits, logits)
		assert.Equal(t, []float32{0, 0, 0}, []float32{c.quiet, c.direct, c.nll - c.referenceNLL}, name)
		assert.True(t, c.sameTop, name)
	}
}

func TestABrokenLogitAnywhereIsSeen(t *testing.T) {
	sound := logitstest.Zipf(rand.New(rand.NewPCG(3, 3)), 200)
	for token := range sound {
		for _, value := range []float64{math.NaN(), math.Inf(1)} {
			broken := slices.Clone(sound)
			broken[token] = float32(value)
			require.True(t, math.IsNaN(float64(compareRows(0, sound, broken).nll)), token)
			var r reducer
			r.summarise(Row{0, broken, Impossible}, 0)
			require.True(t, math.IsNaN(float64(r.record.NLL)), token)
		}
	}
}

func BenchmarkReduce(b *testing.B) {
	random := rand.New(rand.NewPCG(4, 4))
	logits := logitstest.Zipf(random, 151_936)
	var writer, reader reducer
	spoiled := Row{0, slices.Clone(logits), Impossible}
	b.Run("reference", func(b *testing.B) {
		for b.Loop() {
			copy(spoiled.Logits, logits)
			writer.summarise(spoiled, 0)
		}
	})
	reader.record = writer.record
	b.Run("candidate", func(b *testing.B) {
		for b.Loop() {
			copy(spoiled.Logits, logits)
			reader.compare(spoiled, 0)
		}
	})
}
