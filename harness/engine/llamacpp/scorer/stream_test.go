package scorer

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"census/harness/dev/logitstest"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/tool/demo/toy"
)

// logitsFile is llama-perplexity's for windows of 4 zeros, each of which has one row.
// Its rows are cut off at clip nats.
func logitsFile(rows [][]float32, clip float32) []byte {
	file := []byte(streamMagic)
	add := func(value any) { file, _ = binary.Append(file, binary.LittleEndian, value) }
	add([]int32{4, int32(len(rows[0])), int32(len(rows))})
	add(make([]int32, 4*len(rows)))
	for _, logits := range rows {
		top := slices.Max(logits)
		bottom, steps := max(slices.Min(logits), top-clip), make([]uint16, len(logits)+len(logits)%2)
		scale := (top - bottom) / math.MaxUint16
		for i, logit := range logits {
			steps[i] = uint16(math.Round(float64((max(logit, bottom) - bottom) / scale)))
		}
		add([]float32{scale, bottom - top + float32(math.Log(slices.Max(logitstest.Probabilities(logits))))})
		add(steps)
	}
	return file
}

func streamJob(t testing.TB) Job {
	dir := t.TempDir()
	model, err := toy.NewRandom(toy.Shape{}, toy.Options{}).Write(filepath.Join(dir, "model"))
	require.NoError(t, err)
	return Job{Model: model, Request: kl.Request{Dump: filepath.Join(dir, "dump"), Seq: 4, Worst: 1}}
}

func scoreStream(job Job, reference bool, file []byte, printed Printed) (kl.Score, error) {
	job.Reference = reference
	stream, err := ReadStream(job, bytes.NewReader(file), func(int64, int64) {})
	if err != nil {
		return kl.Score{}, err
	}
	defer stream.Close()
	return stream.Finish(printed)
}

func mean(positions []evidence.Position, field func(evidence.Position) float32) (mean float64) {
	for _, position := range positions {
		mean += float64(field(position)) / float64(len(positions))
	}
	return mean
}

func TestClippedRowsGiveALowerBoundAndTheToolsPerplexity(t *testing.T) {
	random, job := rand.New(rand.NewPCG(5, 5)), streamJob(t)
	var references, candidates [][]float32
	var kl, nll float64
	for i := range 100 {
		reference := logitstest.Zipf(random, 501)
		candidate := logitstest.WithNoise(random, reference, 0.3)
		if i%10 == 0 {
			reference[0], candidate[0] = 19, 0 // the true token falls 20 nats below the top
		}
		references, candidates = append(references, reference), append(candidates, candidate)
		kl += stat.KullbackLeibler(logitstest.Probabilities(reference), logitstest.Probabilities(candidate)) / 100
		nll -= math.Log(logitstest.Probabilities(candidate)[0]) / 100
	}
	for clip, clipped := range map[float32]string{16: "10", 24: ""} {
		_, err := scoreStream(job, true, logitsFile(references, clip), Printed{})
		require.NoError(t, err)
		score, err := scoreStream(job, false, logitsFile(candidates, clip), Printed{math.Exp(nll), 100})
		require.NoError(t, err)
		assert.InDelta(t, nll, mean(score.Positions, func(p evidence.Position) float32 { return p.NLL }), 5e-5)
		assert.Equal(t, clipped, score.Scoring.Text["clipped_kept_tokens"])
		assert.Equal(t, clipped != "", score.Scoring.LowerBound)
		if got := mean(score.Positions, func(p evidence.Position) float32 { return p.KL }); score.Scoring.LowerBound {
			assert.InDelta(t, 0.85, got/kl, 0.1)
		} else {
			assert.InEpsilon(t, kl, got, 0.01)
		}
	}
	_, err := scoreStream(job, false, logitsFile(candidates, 24), Printed{math.Exp(nll) * 1.01, 100})
	assert.ErrorContains(t, err, "disagrees with the perplexity")
	_, err = scoreStream(job, false, logitsFile(candidates, 16), Printed{math.Exp(nll), 90})
	assert.ErrorIs(t, err, ErrNotPrinted, "the last clipped token is in a window whose figure was lost")
}

func TestAStreamCutAnywhereIsRefused(t *testing.T) {
	job, file := streamJob(t), logitsFile([][]float32{{1, 2, 3}, {3, 2, 1}}, 16)
	for length := range file {
		_, err := scoreStream(job, true, file[:length], Printed{})
		require.ErrorIs(t, err, ErrCutShort, length)
	}
}

func FuzzReadStream(f *testing.F) {
	job := streamJob(f)
	f.Add(logitsFile([][]float32{{1, 2, 3}, {30, 2, 1}}, 16))
	f.Add(logitsFile([][]float32{logitstest.Zipf(rand.New(rand.NewPCG(6, 6)), 130)}, 24))
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := scoreStream(job, true, file, Printed{}); err != nil {
			return
		}
		score, err := scoreStream(job, false, file, Printed{})
		require.NoError(t, err, "a file that makes a dump can be held against it")
		for _, position := range score.Positions {
			require.Less(t, math.Abs(float64(position.KL+position.NLL)), math.Inf(1))
		}
	})
}
