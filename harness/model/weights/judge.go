package weights

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
)

const (
	// A tensor is unusual if its error is this many times what its types should cost.
	tensorSlack, importanceSlack = 1.4, 2.0
	// A single row varies more, so it needs this many times the tensor's slack.
	rowSlack = 2.0
	// alike is the largest relative error at which two runs of weights count as the same. Q2_K leaves 0.3.
	alike = 0.5
	// related is the least cosine between a tensor and one that was derived from it.
	related = 0.5
	// probeRows are read again and quantised where the cost of a type has to be known exactly.
	probeRows = 16
)

// judge fills in a finding from the sums of the rows.
func (s *scan) judge(f *Finding) error {
	var all sums
	for _, row := range s.rows {
		all.add(row)
	}
	if !isFinite(all.aa + all.dd) {
		side := "B"
		if !isFinite(all.aa) {
			side = "A"
		}
		f.flag(NotFinite, "%s holds NaN, infinite or huge weights", side)
		return nil
	}
	measured, expected := all.relative(all.dd), s.typicalError()
	f.Error, f.Expected = &measured, &expected
	if expected > 0 && measured > s.slack()*expected {
		// Weights with outliers cost more than typical ones, so see what these very weights cost.
		cost, err := s.ownCost()
		if err != nil {
			return err
		}
		expected = cost
	}
	wrong, err := s.wrongRows(all, expected)
	if err == nil && (measured > s.slack()*expected || len(wrong) > 0) {
		err = s.name(f, all, wrong)
	}
	return err
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

func (s *scan) slack() float64 {
	if s.options.Importance {
		return importanceSlack
	}
	return tensorSlack
}

// lossyTypes are those of the pair that account for some error. Two files of one plain type should be equal.
func (s *scan) lossyTypes() []*Type {
	if s.a.Type == s.b.Type && !s.a.Type.IsQuantised() {
		return nil
	}
	return []*Type{s.a.Type, s.b.Type}
}

func (s *scan) typicalError() (expected float64) {
	for _, lossy := range s.lossyTypes() {
		expected = math.Hypot(expected, lossy.TypicalError())
	}
	return expected
}

// rowCost is the sum of squared errors that the two types account for in one row. The row of the finer
// type is stored in the coarser one, and the finer type is taken to cost what it typically does.
func (s *scan) rowCost(row int) (float64, error) {
	finer, coarser := s.a, s.b
	if finer.Type.TypicalError() > coarser.Type.TypicalError() {
		finer, coarser = coarser, finer
	}
	size := float64(s.rows[row].aa)
	typical := math.Pow(finer.Type.TypicalError(), 2) * size
	if finer.Type == coarser.Type {
		return 2 * typical, nil // weights that are on a type's grid lose nothing to it again
	}
	values, err := finer.DecodeRows(int64(row), 1)
	if err != nil {
		return 0, err
	}
	// A row of B that is far too large must not excuse itself by what it would cost.
	const tooLarge = 4
	if own := dot(values, values); own > tooLarge*size {
		return typical + coarser.Type.loss(values)*tooLarge*size/own, nil
	}
	return typical + coarser.Type.loss(values), nil
}

// ownCost is the relative error that the types account for in this tensor. Rows are drawn by their size,
// since a few large ones can hold most of the error.
func (s *scan) ownCost() (float64, error) {
	var total, passed, shares float64
	for _, row := range s.rows {
		total += float64(row.aa)
	}
	drawn := 0
	for i, row := range s.rows {
		passed += float64(row.aa)
		draws := min(int(passed/total*probeRows+0.5), probeRows) - drawn
		if total == 0 || draws == 0 {
			continue
		}
		cost, err := s.rowCost(i)
		if err != nil {
			return 0, err
		}
		shares += float64(draws) * cost / float64(row.aa)
		drawn += draws
	}
	return math.Sqrt(shares / probeRows), nil
}

// wrongRows lists, in order, the rows that differ by far more than the types account for.
func (s *scan) wrongRows(all sums, expected float64) ([]int, error) {
	// A row that is next to nothing may be rounded away, which does no harm.
	const faint = 0.01
	floor := faint * all.aa / float64(len(s.rows))
	limit := math.Pow(rowSlack*s.slack(), 2)
	excess := func(row int) float64 { return float64(s.rows[row].dd) / (float64(s.rows[row].aa) + floor) }
	// The coarsest types leave so much error that a multiple of it would let a lost row pass.
	const lostRow = 0.8
	threshold := min(limit*expected*expected, max(lostRow*lostRow, limit/(rowSlack*rowSlack)*expected*expected))
	var wrong []int
	for row := range s.rows {
		if s.rows[row].dd > 0 && excess(row) > threshold {
			wrong = append(wrong, row)
		}
	}
	if len(s.lossyTypes()) == 0 {
		return wrong, nil
	}
	// The worst rows may only be hard to quantise. If they all are, so are the rest.
	worst := slices.SortedFunc(slices.Values(wrong), func(x, y int) int { return cmp.Compare(excess(y), excess(x)) })
	for _, row := range worst[:min(len(worst), probeRows)] {
		cost, err := s.rowCost(row)
		if err != nil {
			return nil, err
		}
		lost := max(lostRow*lostRow*float64(s.rows[row].aa), 2*cost)
		if float64(s.rows[row].dd) > min(limit*cost, lost) {
			return wrong, nil
		}
	}
	return nil, nil
}

// name says what has happened to a tensor that is unusual.
func (s *scan) name(f *Finding, all sums, wrong []int) error {
	var part sums
	for _, row := range wrong {
		part.add(s.rows[row])
	}
	const nothing = 1e-5 // rounding leaves about this much of a sum that should be zero
	isLocal := len(wrong) > 0 && len(wrong) < len(s.rows)*3/4 && !s.options.Sample
	switch factor := 1 + all.ad/all.aa; {
	case all.aa == 0:
		f.flag(Moved, "all zeros in A, and not in B")
		return nil
	case all.bb() < nothing*all.aa:
		f.flag(Zeroed, "zeroed")
		return nil
	case all.relative(max(0, all.dd-all.ad*all.ad/all.aa)) < math.Abs(factor)*s.slack()**f.Expected+*f.Error/100 &&
		math.Abs(factor-1) > *f.Error/2:
		f.flag(Scaled, "scaled by %.3g", factor)
		return nil
	}
	if len(wrong) > 0 && part.cosine() < 1-alike*alike/2 {
		if moved, err := s.rowsChangedPlaces(wrong); err != nil || moved {
			f.flag(Permuted, "permuted: its rows are in another order")
			return err
		}
	}
	switch {
	case isLocal && wrong[len(wrong)-1]-wrong[0] < 2*len(wrong):
		verb := "damaged"
		if part.bb() < nothing*part.aa {
			verb = "zeroed"
		}
		f.flag(Damaged, "%s in one stretch: %s", verb, s.spellRows(wrong[0], wrong[len(wrong)-1]))
	case isLocal && !(part.cosine() > related):
		f.flag(Damaged, "damaged in %d rows among %s", len(wrong), s.spellRows(wrong[0], wrong[len(wrong)-1]))
	case s.rowsKeptTheirSize():
		f.flag(Permuted, "permuted: the weights within each row are in another order")
	case all.cosine() > related:
		f.flag(Moved, "moved, as by training or from another revision")
	default:
		f.flag(Unrelated, "unrelated to A's")
	}
	return nil
}

// rowsChangedPlaces looks for some of B's wrong rows elsewhere in A.
func (s *scan) rowsChangedPlaces(wrong []int) (bool, error) {
	known := len(s.starts) / startLength
	end, _ := slices.BinarySearch(wrong, known)
	probes, found := min(end, probeRows), 0
	for i := range probes {
		row := wrong[i*end/probes]
		values, err := s.b.DecodeRows(int64(row), 1)
		if err != nil {
			return false, err
		}
		start := values[:startLength]
		limit := min(alike*alike*dot(start, start), distance(start, s.starts[row*startLength:])/4)
		for other := range slices.Chunk(s.starts, startLength) {
			if distance(start, other) < limit {
				found++
				break
			}
		}
	}
	// In a sample, most rows have come from beyond it.
	return found >= 2 && (2*found > probes || s.options.Sample && 4*found >= probes), nil
}

// rowsKeptTheirSize reports whether each row is as large as before, though its weights are quite different.
func (s *scan) rowsKeptTheirSize() bool {
	const fewestRows = 8
	var all sums
	before, after := make([]float64, len(s.rows)), make([]float64, len(s.rows))
	for i, row := range s.rows {
		all.add(row)
		before[i], after[i] = float64(row.aa), float64(row.aa+2*row.ad+row.dd)
	}
	return len(s.rows) >= fewestRows && all.relative(all.dd) > 1.5*alike && stat.Correlation(before, after, nil) > 0.98
}

func (s *scan) spellRows(first, last int) string {
	text := fmt.Sprintf("rows %d to %d of %d", first, last, len(s.rows))
	if first == last {
		text = fmt.Sprintf("row %d of %d", first, len(s.rows))
	}
	if len(s.a.Shape) != 3 {
		return text
	}
	perExpert := int(s.a.Shape[1])
	if first/perExpert == last/perExpert {
		return fmt.Sprintf("%s (expert %d)", text, first/perExpert)
	}
	return fmt.Sprintf("%s (experts %d to %d)", text, first/perExpert, last/perExpert)
}
