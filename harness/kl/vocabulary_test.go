package kl_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/kl"
	"census/harness/kl/dump"
	"census/harness/model"
)

func vocabularyOf(pieces ...string) model.Vocabulary {
	return model.NewVocabulary(model.GGUF, fmt.Sprintf("%x", sha256.Sum256([]byte(fmt.Sprint(pieces)))), false,
		func() []string { return pieces })
}

// scoreRow runs a pass over the tokens 0 and 1, whose one row has the logarithms of these weights.
func scoreRow(request kl.Request, vocabulary model.Vocabulary, weights []float64) (kl.Score, error) {
	pass, err := kl.Open(request, vocabulary)
	if err != nil {
		return kl.Score{}, err
	}
	defer pass.Close()
	sequences := []dump.Sequence{{Tokens: []int32{0, 1}, Scored: []bool{false, true}}}
	if err := pass.Begin(len(weights), func() ([]dump.Sequence, int, error) { return sequences, 2, nil }); err != nil {
		return kl.Score{}, err
	}
	var logits []float32
	for _, weight := range weights {
		logits = append(logits, float32(math.Log(weight)))
	}
	return pass.Run(func([]int) error {
		return pass.Reduce(1, func(int) kl.Row { return kl.Row{Logits: logits, Floor: kl.Impossible} })
	})
}

func TestMassOutsideTheSharedIdsCounts(t *testing.T) {
	// 600 tokens reach past the exact head, into the sampled tail. The extra ones have a tenth of the mass.
	shared := slices.Repeat([]float64{1.5}, 600)
	inHead := append(slices.Clone(shared), 100)
	inTail := append(slices.Clone(shared), slices.Repeat([]float64{1}, 100)...)
	for name, sides := range map[string][2][]float64{
		"wider candidate": {shared, inHead}, "wider reference": {inHead, shared}, "wider in its tail": {inTail, shared},
	} {
		request := kl.Request{Dump: filepath.Join(t.TempDir(), "dump"), Reference: true}
		_, err := scoreRow(request, vocabularyOf("a", "b", "[PAD2]"), sides[0])
		require.NoError(t, err)
		request.Reference = false
		score, err := scoreRow(request, vocabularyOf("a", "b", "appended", "too"), sides[1])
		require.NoError(t, err)
		assert.InEpsilon(t, -math.Log(0.9), score.Positions[0].KL, 0.15, name)
	}
}

func TestAnotherVocabularySaysWhatDiffers(t *testing.T) {
	request := kl.Request{Dump: filepath.Join(t.TempDir(), "dump"), Reference: true}
	_, err := scoreRow(request, vocabularyOf("▁a", "b", "c"), []float64{1, 1, 1})
	require.NoError(t, err)
	request.Reference = false
	_, err = scoreRow(request, vocabularyOf(" a", "<0x62>"), []float64{1, 1, 1})
	require.NoError(t, err, "the same bytes, spelled otherwise")
	_, err = scoreRow(request, vocabularyOf(" a", "b", "d"), []float64{1, 1, 1})
	assert.ErrorContains(t, err, `token 2 is "d", and the reference's is "c"; 1 of its 3 tokens differ`)
	_, err = scoreRow(request, vocabularyOf(" a"), []float64{1, 1, 1})
	assert.ErrorContains(t, err, "lacks the reference's token 1")
	_, err = scoreRow(request, vocabularyOf(" a", "b"), []float64{1})
	assert.ErrorContains(t, err, "lacks the reference's token 1")
}
