package stats

import (
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"census/harness/evidence"
)

// Finding is what a paired test on scored cases says of the second checkpoint.
type Finding string

// The findings.
const (
	Matches Finding = "matches"
	Worse   Finding = "worse"
	// TooFew means that the test could not rule a loss out, and NothingToLose that the first checkpoint has no hit.
	TooFew        Finding = "too few to tell"
	NothingToLose Finding = "nothing to lose"
)

const (
	// leastLoss is in nats per code, about a tenth of a code's probability. With enough cases even rounding is a
	// certain loss.
	leastLoss = 0.1
	// matchWithin is the loss in nats per code that a test must rule out to show a match.
	matchWithin = 0.5
)

// Needles describes some scored cases.
type Needles struct {
	Cases int `json:"cases"`
	Hits  int `json:"hits"`
	// Intervals hold hit_rate, needle_nll and needle_kl. Change holds the first two less another checkpoint's, case by
	// case.
	Intervals Intervals `json:"intervals,omitempty"`
	Change    Intervals `json:"change,omitempty"`
	Finding   Finding   `json:"finding,omitempty"`
}

// DescribeNeedles pairs the cases with those of the same names in against, which may be empty.
func DescribeNeedles(against, cases []evidence.Case) Needles {
	n := Needles{Cases: len(cases), Intervals: Intervals{}, Change: Intervals{}}
	for _, c := range cases {
		n.Hits += hit(c)
	}
	if e, ok := byHaystack(cases, func(c evidence.Case) float64 { return float64(hit(c)) }); ok {
		// Haystacks that happen to agree must not count for more than their cases would if they were independent.
		e.se = max(e.se, math.Sqrt(e.mean*(1-e.mean)/float64(len(cases))))
		n.Intervals[evidence.HitRate] = e.share(len(cases))
	}
	if e, ok := byHaystack(cases, func(c evidence.Case) float64 { return c.NLL }); ok {
		n.Intervals[evidence.NeedleNLL] = e.positive()
	}
	if e, ok := byHaystack(cases, func(c evidence.Case) float64 { return c.KL }); ok && e.mean != 0 {
		n.Intervals[evidence.NeedleKL] = e.positive()
	}
	n.compare(against, cases)
	return n
}

// positive is skewed for a mean that cannot be below zero.
func (e estimate) positive() Interval {
	interval := e.skewed()
	interval.Low = max(interval.Low, min(0, interval.Value))
	return interval
}

func (n *Needles) compare(against, cases []evidence.Case) {
	first := map[string]evidence.Case{}
	for _, c := range against {
		first[c.Name] = c
	}
	paired := slices.DeleteFunc(slices.Clone(cases), func(c evidence.Case) bool { return !first[c.Name].IsScored() })
	if len(paired) == 0 {
		return
	}
	nll, ok := byHaystack(paired, func(c evidence.Case) float64 { return c.NLL - first[c.Name].NLL })
	if !ok {
		n.Finding = TooFew
		return
	}
	hits, _ := byHaystack(paired, func(c evidence.Case) float64 { return float64(hit(c) - hit(first[c.Name])) })
	loss, gain := nll.symmetric(), hits.symmetric()
	n.Change[evidence.NeedleNLL], n.Change[evidence.HitRate] = loss, gain
	switch {
	case !slices.ContainsFunc(paired, func(c evidence.Case) bool { return hit(first[c.Name]) > 0 }):
		n.Finding = NothingToLose
	case loss.Value >= leastLoss && (loss.Low > 0 || gain.High < 0):
		n.Finding = Worse
	case loss.High <= matchWithin:
		n.Finding = Matches
	default:
		n.Finding = TooFew
	}
}

// byHaystack estimates the mean over cases with the haystack as the unit. Depths are chosen and not drawn, so each
// haystack is set against those of its own depth. It is not ok unless every depth has two haystacks.
func byHaystack(cases []evidence.Case, value func(evidence.Case) float64) (e estimate, ok bool) {
	var variance, uncertainty, freedom float64
	for _, atDepth := range Group(cases, func(c evidence.Case) int { return c.Depth }) {
		haystacks := Group(atDepth, func(c evidence.Case) string { return c.Haystack })
		count, total, part := float64(len(haystacks)), sumOver(atDepth, value), 0.0
		if count < 2 {
			return estimate{}, false
		}
		for _, haystack := range haystacks {
			residual := sumOver(haystack, value) - total*float64(len(haystack))/float64(len(atDepth))
			part += residual * residual * count / (count - 1)
		}
		e.mean += total
		variance, uncertainty, freedom = variance+part, uncertainty+part*part/(count-1), freedom+count-1
	}
	if len(cases) == 0 {
		return estimate{}, false
	}
	if uncertainty > 0 { // One depth may hold most of the spread, so these are Welch's degrees of freedom.
		freedom = variance * variance / uncertainty
	}
	n := float64(len(cases))
	return estimate{
		e.mean / n,
		math.Sqrt(variance) / n,
		distuv.StudentsT{Sigma: 1, Nu: freedom}.Quantile(1 - Alpha/2),
	}, true
}

func sumOver(cases []evidence.Case, value func(evidence.Case) float64) (sum float64) {
	for _, c := range cases {
		sum += value(c)
	}
	return sum
}

// Group splits cases by a key, in ascending order of that key.
func Group[K int | float64 | string](cases []evidence.Case, key func(evidence.Case) K) (groups [][]evidence.Case) {
	byKey := map[K][]evidence.Case{}
	for _, c := range cases {
		byKey[key(c)] = append(byKey[key(c)], c)
	}
	for _, k := range slices.Sorted(maps.Keys(byKey)) {
		groups = append(groups, byKey[k])
	}
	return groups
}

// NeedleProfile describes a checkpoint's scored cases in all, by depth and by position.
type NeedleProfile struct {
	Needles
	ByDepth    []NeedlesAtDepth    `json:"by_depth"`
	ByPosition []NeedlesAtPosition `json:"by_position"`
}

// NeedlesAtDepth are the cases of one depth.
type NeedlesAtDepth struct {
	Depth int `json:"depth"`
	Needles
}

// NeedlesAtPosition are the cases of one position, at all depths.
type NeedlesAtPosition struct {
	Position float64 `json:"position"`
	Needles
}

// ProfileNeedles is DescribeNeedles for the whole and for each part.
func ProfileNeedles(against, cases []evidence.Case) *NeedleProfile {
	profile := &NeedleProfile{Needles: DescribeNeedles(against, cases)}
	for _, group := range Group(cases, func(c evidence.Case) int { return c.Depth }) {
		profile.ByDepth = append(profile.ByDepth, NeedlesAtDepth{group[0].Depth, DescribeNeedles(against, group)})
	}
	for _, group := range Group(cases, func(c evidence.Case) float64 { return c.Position }) {
		profile.ByPosition = append(profile.ByPosition,
			NeedlesAtPosition{group[0].Position, DescribeNeedles(against, group)})
	}
	return profile
}

// MatchedDepth is the greatest depth up to which every depth matches, or zero. next is the first that does not, or nil.
func (p *NeedleProfile) MatchedDepth() (depth int, next *NeedlesAtDepth) {
	for i, at := range p.ByDepth {
		if at.Finding != Matches {
			return depth, &p.ByDepth[i]
		}
		depth = at.Depth
	}
	return depth, nil
}
