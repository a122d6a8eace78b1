package python

import (
	"context"
	"fmt"
	"math"

	"census/harness/kl"
)

const (
	// checkedTokens of the first window are held to the engine's own log-probabilities, which cost it much memory.
	checkedTokens = 48
	// checkTolerance, in nats, allows for bfloat16.
	// A row from another position or without its head's scale is off by far more.
	checkTolerance = 0.05
)

// check runs the start of a window beside a shorter stretch of it, as a batch would be. It returns the length of a row.
func (m *loadedModel) check(ctx context.Context, window []int32) (width int, _ error) {
	window = window[:min(len(window), checkedTokens)]
	stretches := [][]int32{window}
	if rest := window[len(window)/2:]; len(rest) > 1 && 2*len(window) <= m.batch {
		stretches = append(stretches, rest)
	}
	var sequences []sequence
	var targets []int32
	for _, tokens := range stretches {
		sequences = append(sequences, sequence{tokens, kl.Spread(len(tokens)-1, 0), len(targets)})
		targets = append(targets, tokens[1:]...)
	}
	ours := make([]float32, len(targets))
	own, err := m.run(ctx, sequences, true, func(f frame) error {
		width = f.Width
		buffer := make([]float32, width)
		for i, row := range f.Rows {
			if int(targets[row]) < width { // the pass reports any other
				ours[row] = kl.NLL(f.logits(i, buffer), targets[row])
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	var gap float64
	for i, s := range sequences {
		if i >= len(own) || len(own[i]) < len(s.Offsets) {
			return 0, m.moved("it gave too few log-probabilities of its own")
		}
		for offset, theirs := range own[i][:len(s.Offsets)] {
			if theirs != nil { // the pass reports a model that gives NaN
				gap += math.Abs(float64(ours[s.First+offset]-*theirs)) / float64(len(targets))
			}
		}
	}
	if gap > checkTolerance {
		return 0, m.moved(fmt.Sprintf("its rows are %.2g nats from its own log-probabilities", gap))
	}
	m.Effective("row_check_nats", fmt.Sprintf("%.1g", gap))
	return width, nil
}
