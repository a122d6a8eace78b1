package comparison

import (
	"cmp"
	"slices"

	"census/harness/evidence"
)

// dropGates undoes what gates and drift decided, and has the items judged again under their terms less the gates.
func dropGates(items []*item) {
	ungated := map[*evidence.Run]*evidence.Run{}
	for _, it := range items {
		it.entry.Gates, it.entry.Drift = nil, nil
		if it.entry.Status == evidence.Failed && it.entry.Problem == nil && !it.entry.HasFault() {
			it.entry.Status = evidence.OK
		}
		run := cmp.Or(it.latest, it.run)
		if run == nil || run.Terms == nil {
			continue
		}
		if ungated[run] == nil {
			ungated[run] = new(*run)
			ungated[run].Terms = new(*run.Terms)
			ungated[run].Terms.Gates = nil
		}
		it.latest = ungated[run]
	}
}

// listGates takes the gates from the runs' terms, and from the entries for a run that recorded no terms.
func (t *Table) listGates() {
	add := func(limit evidence.Limit) {
		limit.Optional = false
		if !slices.Contains(t.Gates, limit) {
			t.Gates = append(t.Gates, limit)
		}
	}
	for _, row := range t.Rows {
		for _, it := range row.items {
			for _, gate := range it.entry.Gates {
				add(evidence.Limit{Stage: it.entry.Stage, Metric: gate.Metric, Bound: gate.Bound, Limit: gate.Limit})
			}
			if run := cmp.Or(it.latest, it.run); run != nil && run.Terms != nil {
				for _, limit := range run.Terms.Gates {
					add(limit)
				}
			}
		}
	}
}
