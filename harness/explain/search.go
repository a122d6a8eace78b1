package explain

import (
	"cmp"
	"context"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/model/weights"
)

const (
	// few tensors are tried one by one.
	few = 4
	// A group with at least splitShare of the KL is split, until the search has used maxTrials.
	splitShare, maxTrials = 0.12, 50
	// Suspects that have this share leave too little for the rest to be worth a search.
	mostShare = 0.75
	// Up to maxCulprits groups with at least culpritShare are measured on all the windows.
	culpritShare, maxCulprits = 0.03, 4
)

// group is a set of tensors whose share has been measured.
type group struct {
	set
	*trial
	// settled is set once the group is not to be split.
	settled bool
}

func (g *group) culprit() evidence.Culprit {
	return evidence.Culprit{
		Tensors: g.names(), Portion: g.Portion, Weights: g.describe(),
		Bytes: g.sum(func(t *tensor) int64 { return t.growth(t.reference.Type) }),
	}
}

func largestFirst(a, b *group) int { return cmp.Compare(b.Share, a.Share) }

func totalShare(groups []*group) (share float64) {
	for _, g := range groups {
		share += max(0, g.Share)
	}
	return share
}

// searchTensors finds the culprits, concludes, and gives advice.
func (q *inquiry) searchTensors(ctx context.Context) error {
	groups, err := q.firstGroups(ctx)
	if err != nil {
		return err
	}
	if groups, err = q.descend(ctx, groups); err != nil {
		return err
	}
	for _, g := range groups {
		q.Groups = append(q.Groups, g.culprit())
	}
	// The largest is listed even if it is small, and the others only if they are not.
	count := min(len(groups), maxCulprits)
	for count > 1 && groups[count-1].Share < culpritShare {
		count--
	}
	for _, g := range groups[:count] {
		if err := q.confirm(ctx, g.trial); err != nil {
			return err
		}
	}
	if err := q.rank(ctx, groups[:count]); err != nil {
		return err
	}
	for _, g := range groups[:count] {
		q.Culprits = append(q.Culprits, g.culprit())
	}
	q.blameWeights(groups, count)
	// No recipe mends a back end, and a fine-tune is meant to differ.
	blamesWeights := q.Blame == evidence.BlameTensors || q.Blame == evidence.BlameEven
	if !blamesWeights || q.isMostOfTheModel(set(q.tensors).unusual()) {
		return nil
	}
	return q.advise(ctx, groups)
}

// rank sorts the culprits. While other single tensors are too close to the first to tell, it doubles their windows.
func (q *inquiry) rank(ctx context.Context, culprits []*group) error {
	const doublings = 2
	slices.SortStableFunc(culprits, largestFirst)
	leaders, used := culprits, q.allWindows()
	for range doublings {
		leaders = tiedForFirst(leaders)
		more := q.otherWindows(used)
		if len(leaders) < 2 || len(more) == 0 {
			break
		}
		sums, err := q.score(ctx, Variant{}, more)
		if err != nil {
			return err
		}
		q.baseline, used = append(q.baseline, sums...), append(used, more...)
		for _, g := range leaders {
			if err := q.extend(ctx, g.trial, more); err != nil {
				return err
			}
		}
		slices.SortStableFunc(leaders, largestFirst)
	}
	slices.SortStableFunc(culprits, largestFirst)
	return nil
}

// tiedForFirst keeps the first of some sorted groups, and those that it does not clearly beat, window by window.
func tiedForFirst(groups []*group) []*group {
	if len(groups) == 0 || len(groups[0].set) > 1 || groups[0].Share < splitShare {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(groups), func(g *group) bool {
		lead := stats.PortionRemoved(g.sums, groups[0].sums)
		return len(g.set) > 1 || lead.Low != nil && *lead.Low > 0
	})
}

// firstGroups tries the tensors that the weights point to, and then each role, unless the loss has been found.
func (q *inquiry) firstGroups(ctx context.Context) ([]*group, error) {
	suspects := q.suspects()
	groups, err := q.measure(ctx, suspects.within(q.room))
	if err != nil || totalShare(groups) >= mostShare {
		return groups, err
	}
	var sets []set
	for _, role := range set(q.tensors).where(func(t *tensor) bool { return !slices.Contains(suspects, t) }).byRole() {
		sets = append(sets, role.within(q.room)...)
	}
	rest, err := q.measure(ctx, sets)
	return append(groups, rest...), err
}

// suspects are the tensors that are damaged, or much coarser than most. If that is most of the model, there are none.
func (q *inquiry) suspects() set {
	const coarser = 2
	all := set(q.tensors)
	errs := make([]float64, len(all))
	for i, t := range all {
		errs[i] = t.error()
	}
	slices.Sort(errs)
	isSuspect := func(t *tensor) bool { return t.finding.Unusual || t.error() > coarser*errs[len(errs)/2] }
	for _, suspects := range []set{all.where(isSuspect), all.unusual()} {
		if !q.isMostOfTheModel(suspects) {
			return suspects
		}
	}
	return nil
}

// isMostOfTheModel goes by a third, since many of a model's tensors are small norms that never differ.
func (q *inquiry) isMostOfTheModel(s set) bool { return 3*len(s) > len(q.Candidate) }

func (q *inquiry) measure(ctx context.Context, sets []set) (groups []*group, err error) {
	for _, s := range sets {
		variant := Variant{Tensors: map[string]*weights.Type{}}
		for _, t := range s {
			variant.Tensors[t.Name] = t.restored
		}
		measured, err := q.screen(ctx, variant)
		if err != nil {
			return nil, err
		}
		groups = append(groups, &group{set: s, trial: measured, settled: len(s) == 1})
	}
	return groups, nil
}

// descend splits the group with the largest share until none is worth it. It returns the groups largest first.
func (q *inquiry) descend(ctx context.Context, groups []*group) ([]*group, error) {
	for {
		slices.SortStableFunc(groups, largestFirst)
		next := slices.IndexFunc(groups, func(g *group) bool { return !g.settled && g.Share >= splitShare })
		if next < 0 {
			return groups, nil
		}
		if q.Trials >= maxTrials {
			q.notef("the search stopped after %d trials, so some groups could be split further", q.Trials)
			return groups, nil
		}
		whole := groups[next]
		parts, err := q.measure(ctx, whole.split())
		if err != nil {
			return nil, err
		}
		if totalShare(parts) >= whole.Share/2 {
			groups = slices.Replace(groups, next, next+1, parts...)
			continue
		}
		// Each part is enough to spoil the model, so they can only be blamed together. The worst is named first.
		slices.SortStableFunc(parts, largestFirst)
		whole.set, whole.settled = nil, true
		for _, part := range parts {
			whole.set = append(whole.set, part.set...)
		}
	}
}
