package comparison

import (
	"maps"
	"slices"
	"strings"
	"time"

	"census/harness/evidence"
)

// label tells rows of one name apart by the first of these that does so.
func label(rows []*Row, public bool) {
	varied := evidence.Fields{}
	for _, row := range rows {
		maps.Copy(varied, row.Varied)
	}
	names := slices.Sorted(maps.Keys(varied))
	qualifiers := []func(*Row) string{
		func(r *Row) string { return briefValues(r.Varied, names) },
		func(r *Row) string { return r.Weights().Short() },
		func(r *Row) string { return r.Jobs[0].Host.Name },
		func(r *Row) string { return r.Jobs[0].Started.UTC().Format(time.DateOnly) },
		func(r *Row) string { return r.Jobs[0].Started.UTC().Format(time.DateTime) },
		func(r *Row) string { return r.Jobs[0].Result },
	}
	if public {
		qualifiers[0] = func(r *Row) string { return briefValues(publicFields(r.Varied), names) }
		qualifiers = slices.Delete(qualifiers, 2, 3) // the host's name
	}
	for _, row := range rows {
		row.Label = row.Checkpoint
		if row.Role == Floor {
			row.Label = "noise floor"
		}
		namesakes := slices.DeleteFunc(slices.Clone(rows), func(other *Row) bool {
			return other == row || !row.sameCheckpoint(other)
		})
		if len(namesakes) == 0 && len(row.Varied) == 0 {
			continue
		}
		for _, qualifier := range qualifiers {
			if !slices.ContainsFunc(namesakes, func(other *Row) bool { return qualifier(other) == qualifier(row) }) {
				row.Label += " @" + evidence.Brief(qualifier(row))
				break
			}
		}
	}
}

// briefValues keeps a place for a field that is unset, or a value could be taken for another field's.
func briefValues(fields evidence.Fields, names []string) string {
	var values []string
	for _, name := range names {
		values = append(values, evidence.Brief(fields[name]))
	}
	return strings.Join(values, ",")
}

// row finds a row by its label, or else the first of that name.
func (t *Table) row(name string) *Row {
	for _, key := range []func(*Row) string{func(r *Row) string {
		return r.Label
	}, func(r *Row) string { return r.Checkpoint }} {
		if i := slices.IndexFunc(t.Rows, func(r *Row) bool { return key(r) == name }); i >= 0 {
			return t.Rows[i]
		}
	}
	return nil
}
