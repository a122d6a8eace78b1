package explain

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"census/harness/model/weights"
)

// tensor is one of the candidate's that differs from the reference's.
type tensor struct {
	weights.Tensor
	finding   weights.Finding
	reference weights.Tensor
	// restored is the type in which the reference's is put back, and extra the bytes that this adds.
	restored *weights.Type
	extra    int64
}

func (t *tensor) error() float64 {
	if t.finding.Error == nil {
		return 0
	}
	return *t.finding.Error
}

// growth is how many bytes the tensor gains in another type.
func (t *tensor) growth(to *weights.Type) int64 {
	if to == t.reference.Type {
		return t.reference.Data.Size() - t.Data.Size()
	}
	return to.Bytes(t.Elements()) - t.Data.Size()
}

// canBecome reports whether the reference's tensor can be stored in a type.
func (t *tensor) canBecome(to *weights.Type) bool {
	return to == t.reference.Type || t.reference.IsDecodable() && to.Encode != nil && to.Fits(t.RowLength())
}

func byName(tensors []weights.Tensor) map[string]weights.Tensor {
	named := make(map[string]weights.Tensor, len(tensors))
	for _, t := range tensors {
		named[t.Name] = t
	}
	return named
}

// gatherTensors leaves out the tensors that are equal in both files, and those that have no counterpart.
func (q *inquiry) gatherTensors() {
	for _, t := range q.Candidate {
		q.totalBytes += t.Data.Size()
		q.totalWeights += t.Elements()
		q.Layers = max(q.Layers, weights.PlaceOf(t.Name).Layer+1)
	}
	q.room = Room(q.totalBytes)
	reference, candidate := byName(q.Reference), byName(q.Candidate)
	var unmatched []string
	for _, f := range q.Findings {
		switch {
		case slices.Contains(q.Case.Settings, f.Name), f.Error != nil && *f.Error == 0 && f.TypeA == f.TypeB:
		case f.Kind == weights.Missing, f.Kind == weights.Added, f.Kind == weights.Reshaped:
			unmatched = append(unmatched, f.Name)
		default:
			q.addTensor(&tensor{Tensor: candidate[f.Name], finding: f, reference: reference[f.Name]})
		}
	}
	if len(unmatched) > 0 {
		q.notef("not tried, since the other file has no tensor of that name and shape: %s", weights.Fold(unmatched))
	}
}

// addTensor picks the finest type in which the reference's tensor fits the room.
func (q *inquiry) addTensor(t *tensor) {
	choices := slices.Concat([]*weights.Type{t.Type}, q.Ladder, []*weights.Type{t.reference.Type})
	for _, choice := range slices.Backward(choices) {
		if !t.canBecome(choice) || t.growth(choice) > q.room {
			continue
		}
		// A coarser type would add loss, and the same type again can only undo damage.
		if choice != t.reference.Type && (t.growth(choice) < 0 || choice == t.Type && !t.finding.Unusual) {
			continue
		}
		if choice != t.reference.Type {
			q.notef("%s is put back as %s, since the reference's %s would take too much memory",
				t.Name, choice.Name, t.reference.Type.Name)
		}
		t.restored, t.extra = choice, t.growth(choice)
		q.tensors = append(q.tensors, t)
		return
	}
	q.notef("not tried, since the reference's would take too much memory: %s", t.Name)
}

// set is some tensors, in the order of the file.
type set []*tensor

func (s set) names() (names []string) {
	for _, t := range s {
		names = append(names, t.Name)
	}
	return names
}

func (s set) sum(of func(*tensor) int64) (total int64) {
	for _, t := range s {
		total += of(t)
	}
	return total
}

func (s set) weights() int64 { return s.sum(func(t *tensor) int64 { return t.Elements() }) }

func (s set) where(keep func(*tensor) bool) set {
	return slices.DeleteFunc(slices.Clone(s), func(t *tensor) bool { return !keep(t) })
}

func (s set) unusual() set { return s.where(func(t *tensor) bool { return t.finding.Unusual }) }

func (s set) byRole() (sets []set) {
	roles, _ := weights.ByRole(s.names())
	for _, role := range roles {
		sets = append(sets, s.where(func(t *tensor) bool { return weights.PlaceOf(t.Name).Role == role }))
	}
	return sets
}

// within cuts the set into runs that each add no more than room bytes.
func (s set) within(room int64) (runs []set) {
	var used int64
	for _, t := range s {
		if len(runs) == 0 || used+t.extra > room {
			runs, used = append(runs, nil), 0
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], t)
		used += max(0, t.extra) // a part of the run must fit too
	}
	return runs
}

// split gives the next finer sets: single tensors if there are few, else halves by role, else halves by layer.
func (s set) split() (parts []set) {
	if len(s) <= few {
		return slices.Collect(slices.Chunk(s, 1))
	}
	if roles := s.byRole(); len(roles) > 1 {
		return []set{slices.Concat(roles[:len(roles)/2]...), slices.Concat(roles[len(roles)/2:]...)}
	}
	return []set{s[:len(s)/2], s[len(s)/2:]}
}

// describe gives the types of the tensors, and what is unusual about them.
func (s set) describe() string {
	var types, damage []string
	for _, t := range s {
		types = append(types, t.Type.Name)
		if t.finding.Unusual && len(s) == 1 {
			damage = append(damage, t.finding.Describe())
		} else if t.finding.Unusual {
			damage = append(damage, string(t.finding.Kind))
		}
	}
	distinct := func(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }
	return strings.Join(append([]string{english.WordSeries(distinct(types), "and")}, distinct(damage)...), ", ")
}
