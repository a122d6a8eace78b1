package stats

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/evidence"
)

// simulateNeedles gives a reference and a candidate that loses so many nats per code at each depth.
// Each haystack shifts all its cases alike, as well as each case having noise of its own.
func simulateNeedles(
	random *rand.Rand, haystacks int, noise float64, losses ...float64,
) (reference, candidate []evidence.Case) {
	scoredAt := func(c evidence.Case, nll float64) evidence.Case {
		c.NLL, c.Outcome = nll, evidence.Miss
		if nll < 2 {
			c.Outcome = evidence.Hit
		}
		return c
	}
	for i, loss := range losses {
		for haystack := range haystacks {
			name, shift := fmt.Sprint(i, "/", haystack), noise*random.NormFloat64()
			for question := range 12 * (i + 1) {
				c := evidence.Case{
					Name:     fmt.Sprint(name, "/", question),
					Haystack: name,
					Depth:    1024 << i,
					Position: float64(question % 2),
					Tokens:   6,
				}
				nll := 1 + random.ExpFloat64()
				reference = append(reference, scoredAt(c, nll))
				candidate = append(candidate, scoredAt(c, nll+loss+shift+2*noise*random.NormFloat64()))
			}
		}
	}
	return reference, candidate
}

func TestTheChangeInNeedleNLLIsCoveredThoughHaystacksShiftTogether(t *testing.T) {
	const trials = 1000
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		haystacks int
		losses    []float64
		truth     float64
	}{{6, []float64{0.3}, 0.3}, {4, []float64{0, 0.9}, 0.6}} {
		covered := 0
		for range trials {
			if DescribeNeedles(simulateNeedles(random, c.haystacks, 0.2, c.losses...)).Change[evidence.NeedleNLL].Holds(
				c.truth) {
				covered++
			}
		}
		assert.InDelta(t, 0.955, float64(covered)/trials, 0.025, c.losses)
	}
}

func TestMatchedDepthEndsWhereAMatchIsNotShown(t *testing.T) {
	for name, c := range map[string]struct {
		noise  float64
		losses []float64
		depth  int
		next   Finding
	}{
		"sound":                     {0.02, []float64{0, 0, 0}, 4096, ""},
		"a certain but slight loss": {0.001, []float64{0.03, 0.03}, 2048, ""},
		"better":                    {0.02, []float64{-0.5}, 1024, ""},
		"damaged at depth":          {0.02, []float64{0, 0, 3}, 2048, Worse},
		"damaged in between":        {0.02, []float64{0, 3, 0}, 1024, Worse},
		"too noisy to tell":         {3, []float64{0}, 0, TooFew},
	} {
		depth, next := ProfileNeedles(simulateNeedles(rand.New(rand.NewPCG(2, 2)), 4, c.noise, c.losses...)).
			MatchedDepth()
		var finding Finding
		if next != nil {
			finding = next.Finding
		}
		assert.Equal(t, []any{c.depth, c.next}, []any{depth, finding}, name)
	}
}

func TestNothingMatchesAReferenceThatFindsNoCode(t *testing.T) {
	_, blind := simulateNeedles(rand.New(rand.NewPCG(3, 3)), 4, 0, 10)
	assert.Equal(t, NothingToLose, DescribeNeedles(blind, blind).Finding)
	assert.Empty(t, DescribeNeedles(nil, blind).Finding)
}
