package explain

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/model/weights"
)

const (
	// A step is worth its bytes if it takes away this many times as much of the KL that is left as it adds to the file.
	// One more bit for every weight of a 5-bit file gives about 4.
	worthwhile = 4
)

// plan is the type that each tensor to be quantised again is to get.
type plan map[*tensor]*weights.Type

// step gives a group's tensors finer types.
type step struct {
	changes plan
	bytes   int64
	gain    float64
}

// advise picks a recipe, and scores it.
func (q *inquiry) advise(ctx context.Context, groups []*group) error {
	chosen := q.plan(groups)
	if len(chosen) == 0 {
		return nil
	}
	advice := &evidence.Advice{Arguments: arguments(chosen.typesToName(q.Candidate), q.Layers)}
	checked := &trial{variant: Variant{Tensors: map[string]*weights.Type{}}}
	for t, to := range chosen {
		checked.variant.Tensors[t.Name] = to
		advice.Bytes += t.growth(to)
	}
	if err := q.extend(ctx, checked, q.allWindows()); err != nil {
		return err
	}
	if checked.Share <= 0 {
		q.notef("a recipe was tried and won nothing back, so there is no advice")
		return nil
	}
	advice.KL, advice.Portion, q.Advice = q.mean(checked.sums), checked.Portion, advice
	return nil
}

// plan repairs damage, which is free, and then takes the steps that win the most for their bytes.
func (q *inquiry) plan(groups []*group) plan {
	chosen := plan{}
	for _, t := range set(q.tensors).unusual() {
		if t.canBecome(t.Type) {
			chosen[t] = t.Type
		}
	}
	var spent int64
	for {
		// Shares add up only roughly, so some of the KL is always taken to be left.
		const alwaysLeft = 0.03
		left := 1.0
		for _, g := range groups {
			left -= max(0, g.Share) * (1 - g.remaining(chosen))
		}
		best, bar := step{}, worthwhile*max(left, alwaysLeft)/float64(q.totalBytes)
		for _, g := range groups {
			for _, to := range q.Ladder {
				s := g.stepTo(to, chosen)
				affordable := spent+s.bytes <= q.room/3 // about a tenth of the file
				if s.bytes > 0 && affordable && s.gain/float64(s.bytes) > bar {
					best, bar = s, s.gain/float64(s.bytes)
				}
			}
		}
		if best.changes == nil {
			return chosen
		}
		maps.Copy(chosen, best.changes)
		spent += best.bytes
	}
}

// remaining is the part of a group's loss that a plan leaves, taking KL to go with the square of the error.
func (g *group) remaining(chosen plan) float64 {
	var before, after float64
	for _, t := range g.set {
		size := float64(t.Elements())
		before += size * t.error() * t.error()
		after += size * t.errorUnder(chosen) * t.errorUnder(chosen)
	}
	if before == 0 {
		return 1
	}
	return after / before
}

func (t *tensor) errorUnder(chosen plan) float64 {
	if to := chosen[t]; to != nil {
		return min(to.TypicalError(), t.error())
	}
	return t.error()
}

// stepTo gives a type to those of a group's quantised tensors that it suits and improves.
func (g *group) stepTo(to *weights.Type, chosen plan) step {
	s, after := step{changes: plan{}}, maps.Clone(chosen)
	for _, t := range g.set {
		now := t.Type
		if chosen[t] != nil {
			now = chosen[t]
		}
		// llama-quantize lowers the case of a pattern, and ends it at the first equals sign.
		nameable := t.Name == strings.ToLower(t.Name) && !strings.Contains(t.Name, "=")
		if nameable && now.IsQuantised() && t.canBecome(to) && t.growth(to) > t.growth(now) {
			s.changes[t], after[t] = to, to
			s.bytes += t.growth(to) - t.growth(now)
		}
	}
	s.gain = g.Share * (g.remaining(chosen) - g.remaining(after))
	return s
}

// typesToName gives the tensors whose type changes, and the rest of their roles where those have mixed types.
// llama-quantize deals out a role's types by counting the tensors that no pattern names,
// so naming some would shift the others.
func (p plan) typesToName(candidate []weights.Tensor) map[string]*weights.Type {
	named, changedRoles := map[string]*weights.Type{}, map[string]*weights.Type{}
	for t, to := range p {
		if to != t.Type {
			named[t.Name], changedRoles[weights.PlaceOf(t.Name).Role] = to, t.Type
		}
	}
	isMixed := map[string]bool{}
	for _, t := range candidate {
		role := weights.PlaceOf(t.Name).Role
		isMixed[role] = isMixed[role] || changedRoles[role] != nil && changedRoles[role] != t.Type
	}
	for _, t := range candidate {
		if isMixed[weights.PlaceOf(t.Name).Role] && named[t.Name] == nil {
			named[t.Name] = t.Type
		}
	}
	return named
}

var layerPrefix = regexp.MustCompile(`^blk\.(\d+)\.(.+)$`)

// arguments has one pattern for the tensors of each role that get one type.
func arguments(types map[string]*weights.Type, layerCount int) []string {
	type target struct{ rest, kind string }
	layers := map[target][]int{}
	var patterns []string
	for name, to := range types {
		kind := strings.ToLower(to.Name)
		match := layerPrefix.FindStringSubmatch(name)
		if match == nil {
			patterns = append(patterns, "^"+regexp.QuoteMeta(name)+"$="+kind)
			continue
		}
		layer, _ := strconv.Atoi(match[1])
		layers[target{match[2], kind}] = append(layers[target{match[2], kind}], layer)
	}
	for to, numbers := range layers {
		slices.Sort(numbers)
		choice := display.Numbers(numbers, "|")
		switch {
		case len(numbers) == 1:
		case len(numbers) == layerCount:
			choice = `\d+`
		default:
			choice = "(" + choice + ")"
		}
		patterns = append(patterns, `^blk\.`+choice+`\.`+regexp.QuoteMeta(to.rest)+"$="+to.kind)
	}
	slices.Sort(patterns)
	words := []string{}
	for _, pattern := range patterns {
		words = append(words, "--tensor-type", pattern)
	}
	return words
}
