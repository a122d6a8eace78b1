package explain_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/explain"
	"census/harness/model/weights"
)

// standIn is a stand-in for an engine and a model of 32 layers, for what no toy on a CPU can show. Each tensor
// has a loss that goes once it is put back.
type standIn struct {
	explain.Case
	loss map[string]float64
	// gpuLoss comes from a faulty back end, and ceiling is the KL at which the model is as bad as it gets.
	gpuLoss, ceiling float64
	// noise is the spread of the logarithm of a tensor's loss from window to window.
	noise float64
	seed  uint64
	// largest is the most that any variant added to the candidate.
	largest int64
}

const elements, positions = 1 << 20, 255

var fourBits = &weights.Type{Name: "Q4", BlockWeights: 2, BlockBytes: 1}

func newStandIn() *standIn {
	s := &standIn{loss: map[string]float64{}, ceiling: math.Inf(1)}
	s.Positions = slices.Repeat([]int{positions}, 500)
	tensor := func(name string, kind *weights.Type) weights.Tensor {
		return weights.Tensor{
			Name:  name,
			Shape: []int64{1024, 1024},
			Type:  kind,
			Data:  io.NewSectionReader(nil, 0, kind.Bytes(elements)),
		}
	}
	for layer := range 32 {
		for _, role := range []string{"attn_q", "attn_v", "ffn_up", "ffn_down"} {
			name := fmt.Sprintf("blk.%d.%s.weight", layer, role)
			s.Reference, s.Candidate = append(s.Reference, tensor(name, weights.F16)),
				append(s.Candidate, tensor(name, fourBits))
			s.Findings = append(s.Findings, weights.Finding{Name: name, Error: new(0.07), TypeA: "F16", TypeB: "Q4"})
			s.loss[name] = 0.04 / 128
		}
	}
	return s
}

func (s *standIn) Score(_ context.Context, variant explain.Variant, windows []int) (sums []float64, _ error) {
	s.largest = max(s.largest, int64(len(variant.Tensors))*(weights.F16.Bytes(elements)-fourBits.Bytes(elements)))
	for _, window := range windows {
		kl, random := 0.0, rand.New(rand.NewPCG(s.seed, uint64(window)))
		for _, tensor := range s.Candidate {
			if factor := math.Exp(s.noise * random.NormFloat64()); variant.Tensors[tensor.Name] == nil {
				kl += factor * s.loss[tensor.Name]
			}
		}
		if !variant.CPU {
			kl += s.gpuLoss
		}
		sums = append(sums, positions*min(kl, s.ceiling))
	}
	return sums, nil
}

func (s *standIn) explain(t *testing.T) *evidence.Explanation {
	found, err := explain.Explain(t.Context(), s.Case, s)
	require.NoError(t, err)
	assert.LessOrEqual(t, float64(s.largest), 0.3*float64(128*fourBits.Bytes(elements)),
		"a variant outgrew the memory allowed")
	return found
}

func TestATensorThatLooksLikeTheRestIsFoundByDescending(t *testing.T) {
	for _, name := range []string{"blk.0.attn_q.weight", "blk.17.ffn_up.weight", "blk.31.ffn_down.weight"} {
		s := newStandIn()
		s.loss[name] = 0.2
		found := s.explain(t)
		assert.Equal(t, evidence.BlameTensors, found.Blame)
		assert.Equal(t, []string{name}, found.Culprits[0].Tensors)
		assert.InDelta(t, 0.2/0.24, found.Culprits[0].Share, 0.01)
		assert.Less(t, found.WindowsScored, 80)
	}
}

func TestFaultsThatHideEachOtherAreBlamedTogether(t *testing.T) {
	s := newStandIn()
	s.ceiling = 8
	for _, i := range []int{5, 70} {
		s.Findings[i].Unusual, s.loss[s.Findings[i].Name] = true, 20
	}
	first := s.explain(t).Culprits[0]
	assert.Equal(t, []string{s.Findings[5].Name, s.Findings[70].Name}, first.Tensors)
	assert.Greater(t, first.Share, 0.99)
}

func TestTheBackEndIsSuspectedOnlyWhereSoundWeightsGiveAHighKL(t *testing.T) {
	s := newStandIn()
	s.OnGPU = true
	found := s.explain(t)
	assert.Equal(t, evidence.BlameEven, found.Blame)
	assert.Nil(t, found.CPUShare)

	s.gpuLoss = 2
	found = s.explain(t)
	assert.Equal(t, evidence.BlameBackend, found.Blame)
	assert.Contains(t, found.Summary, "98% of the KL goes away on the CPU")

	s.OnGPU = false
	assert.Contains(t, s.explain(t).Summary, "measured on the CPU already")

	s.OnGPU, s.gpuLoss, s.loss["blk.3.attn_v.weight"] = true, 0, 2
	found = s.explain(t)
	assert.Equal(t, evidence.BlameTensors, found.Blame)
	assert.InDelta(t, 0, *found.CPUShare, 1e-9)
}

func TestIntervalsHoldTheTrueShare(t *testing.T) {
	const runs = 100
	held := 0
	for seed := range runs {
		s := newStandIn()
		s.noise, s.seed = 0.4, uint64(seed)
		s.Findings[9].Unusual, s.loss[s.Findings[9].Name] = true, 0.3
		s.Findings[40].Unusual, s.loss[s.Findings[40].Name] = true, 0.1
		first, share := s.explain(t).Culprits[0], 0.3/(0.4+0.04*126/128)
		if *first.Low <= share && share <= *first.High {
			held++
		}
		assert.Less(t, *first.High-*first.Low, 0.4)
	}
	assert.GreaterOrEqual(t, held, 88)
	t.Logf("%d of %d", held, runs)
}

func TestCloseCulpritsAreRankedOnMoreWindows(t *testing.T) {
	right := 0
	for seed := range 40 {
		s := newStandIn()
		s.noise, s.seed = 0.3, uint64(seed)
		s.Findings[9].Unusual, s.loss[s.Findings[9].Name] = true, 0.25
		s.Findings[40].Unusual, s.loss[s.Findings[40].Name] = true, 0.3
		found := s.explain(t)
		if found.Culprits[0].Tensors[0] == s.Findings[40].Name {
			right++
		}
		assert.LessOrEqual(t, found.WindowsScored, 110)
	}
	assert.GreaterOrEqual(t, right, 39)
}
