package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/floats"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/kl"
	"census/harness/model/weights"
)

// Version is raised by hand whenever a change can move an explanation, which ends the reuse of older ones.
const Version = "1"

// Variant is the candidate with some things changed.
type Variant struct {
	// Tensors are taken from the reference, and stored in the given type.
	Tensors map[string]*weights.Type
	// Settings take the reference's values.
	Settings []string
	// CPU leaves the GPU out altogether.
	CPU bool
}

// Lab loads and scores variants.
type Lab interface {
	// Score gives the sum of the KL in each of some windows. Its error wraps ErrUnloadable where that is the cause.
	Score(ctx context.Context, variant Variant, windows []int) ([]float64, error)
}

// ErrUnloadable is a variant that the engine refuses.
var ErrUnloadable = errors.New("the engine refuses it")

// Case is all that is known before any variant is scored.
type Case struct {
	Reference, Candidate []weights.Tensor
	// Findings compare the two, with the reference as A.
	Findings []weights.Finding
	// Settings are the keys in which the two differ, and which could move a prediction.
	Settings []string
	// Ladder has the types that advice may name, from the coarsest to the finest.
	Ladder []*weights.Type
	// Positions has the number of scored positions in each window of the corpus.
	Positions []int
	// Windows is how many windows a culprit is measured on. Zero picks enough for about 2,000 positions.
	Windows int
	OnGPU   bool
}

// Room is how many bytes a variant may be larger than its candidate. The floor lets a tiny model be searched at all.
func Room(candidateBytes int64) int64 { return max(candidateBytes*2/7, 4<<20) }

// inquiry is one explanation under way.
type inquiry struct {
	Case
	lab Lab
	// tensors are those that differ and can be put back.
	tensors []*tensor
	// room is in bytes, and the totals are over all of the candidate's tensors.
	room, totalBytes, totalWeights int64
	// The search scores the screening windows. Its finds are then scored on the further ones too.
	screening, further []int
	// baseline is the candidate's own sums, in the screening windows, the further ones and any that break a tie.
	baseline []float64
	evidence.Explanation
}

// Explain does the whole inquiry.
func Explain(ctx context.Context, c Case, lab Lab) (*evidence.Explanation, error) {
	q := &inquiry{Case: c, lab: lab}
	q.chooseWindows()
	q.gatherTensors()
	var err error
	if q.baseline, err = q.score(ctx, Variant{}, q.allWindows()); err != nil {
		return nil, err
	}
	q.KL = q.mean(q.baseline)
	for _, step := range []func(context.Context) error{q.checkForLoss, q.trySettings, q.tryCPU, q.searchTensors} {
		if err := step(ctx); err != nil {
			return nil, err
		}
		if q.Blame != "" {
			break
		}
	}
	return &q.Explanation, nil
}

// chooseWindows spreads the windows over the corpus, and takes a quarter of them for the search.
func (q *inquiry) chooseWindows() {
	const enoughPositions, fewest, most = 2000, 4, 64
	count := q.Case.Windows
	if count == 0 {
		total := 0
		for _, positions := range q.Positions {
			total += positions
		}
		count = min(max((enoughPositions*len(q.Positions)+total-1)/total, fewest), most)
	}
	chosen := kl.Spread(len(q.Positions), count)
	screening := kl.Spread(len(chosen), (len(chosen)+3)/4)
	for i, window := range chosen {
		if slices.Contains(screening, i) {
			q.screening = append(q.screening, window)
		} else {
			q.further = append(q.further, window)
		}
	}
	q.Explanation.Windows = len(chosen)
}

func (q *inquiry) allWindows() []int { return slices.Concat(q.screening, q.further) }

// otherWindows picks as many windows again as have been used, if the corpus has them.
func (q *inquiry) otherWindows(used []int) (picked []int) {
	var unused []int
	for window := range q.Positions {
		if !slices.Contains(used, window) {
			unused = append(unused, window)
		}
	}
	for _, i := range kl.Spread(len(unused), len(used)) {
		picked = append(picked, unused[i])
	}
	return picked
}

// mean turns the sums of the screening and further windows into a mean KL.
func (q *inquiry) mean(sums []float64) float64 {
	positions := 0
	for _, window := range q.allWindows() {
		positions += q.Positions[window]
	}
	return floats.Sum(sums) / float64(max(1, positions))
}

func (q *inquiry) score(ctx context.Context, variant Variant, windows []int) ([]float64, error) {
	q.Trials++
	q.WindowsScored += len(windows)
	return q.lab.Score(ctx, variant, windows)
}

// trial is a variant and its sums so far, in the order of the baseline's.
type trial struct {
	variant Variant
	sums    []float64
	evidence.Portion
}

// screen scores a variant on the search's windows.
func (q *inquiry) screen(ctx context.Context, variant Variant) (*trial, error) {
	t := &trial{variant: variant}
	return t, q.extend(ctx, t, q.screening)
}

// confirm scores a screened variant on the further windows too.
func (q *inquiry) confirm(ctx context.Context, t *trial) error { return q.extend(ctx, t, q.further) }

func (q *inquiry) extend(ctx context.Context, t *trial, windows []int) error {
	if len(windows) == 0 {
		return nil
	}
	sums, err := q.score(ctx, t.variant, windows)
	if err != nil {
		return err
	}
	t.sums = append(t.sums, sums...)
	t.Portion = stats.PortionRemoved(q.baseline[:len(t.sums)], t.sums)
	return nil
}

func (q *inquiry) notef(format string, args ...any) {
	q.Notes = append(q.Notes, fmt.Sprintf(format, args...))
}

func (q *inquiry) conclude(blame evidence.Blame, format string, args ...any) {
	q.Blame, q.Summary = blame, fmt.Sprintf(format, args...)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
