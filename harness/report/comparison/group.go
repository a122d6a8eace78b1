package comparison

import (
	"cmp"
	"maps"
	"slices"

	"census/harness/evidence"
)

// SectionPPL is the key in Table.Settings of the scoring stages.
const SectionPPL = "ppl"

// fieldReference stands for the dump when a field is varied, since each value has a dump of its own.
const fieldReference = "reference"

func (it *item) section() string {
	if it.scoring() {
		return SectionPPL
	}
	return string(it.entry.Stage)
}

// placing is an item with its protocol taken apart. The parts are nil for an item that any table may hold:
// one without a result, and one about files alone, which ranks nothing.
type placing struct {
	*item
	shared, settings, varied evidence.Fields
}

// isGuest reports whether the item has a target of its own. It then joins any table that asks the same questions.
func (p placing) isGuest() bool { return p.shared != nil && p.subject().HasOwnTarget() }

func (b *builder) placing(it *item) placing {
	if it.result == nil || slices.Contains(FileStages, it.entry.Stage) {
		return placing{item: it}
	}
	p := placing{it, evidence.Fields{}, evidence.Fields{}, evidence.Fields{}}
	for field, value := range it.protocol() {
		switch {
		case slices.Contains(b.Vary, field):
			p.varied[field] = value
		case field == evidence.FieldInput: // the reference lacks it, and belongs in the same table
		case field == evidence.FieldDump && !it.scoring(): // A code's score does not rest on the dump that its tokens came in.
		case evidence.IsTargetField(field):
			p.shared[field] = value
		default:
			p.settings[field] = value
		}
	}
	if reference := b.referenceOf(it); reference != nil && len(b.Vary) > 0 {
		delete(p.settings, evidence.FieldDump)
		p.settings[fieldReference] = string(weightsOf(reference.subject()))
	}
	return p
}

func weightsOf(subject evidence.Subject) evidence.Digest {
	for _, file := range subject.Files {
		if file.Role == evidence.RoleWeights {
			return file.SHA256
		}
	}
	return ""
}

// group makes a row of each scoring item, and then joins the other stages to those rows.
func (b *builder) group(items []*item) {
	stages := map[evidence.Stage][]placing{}
	var stageOrder []evidence.Stage
	// What was measured on the config's own target lays out the tables.
	turn := func(it *item) int {
		switch {
		case it.result == nil:
			return 2
		case it.subject().HasOwnTarget():
			return 1
		}
		return 0
	}
	for _, it := range slices.SortedStableFunc(slices.Values(items), func(x, y *item) int {
		return turn(x) - turn(y)
	}) {
		stage := it.entry.Stage
		if it.scoring() {
			b.newRow(b.placing(it))
			continue
		}
		if stages[stage] == nil {
			stageOrder = append(stageOrder, stage)
		}
		stages[stage] = append(stages[stage], b.placing(it))
	}
	b.borrowReferences()
	stageOrder = slices.DeleteFunc(stageOrder, func(stage evidence.Stage) bool {
		return slices.Contains(FileStages, stage)
	})
	for _, stage := range append(stageOrder, FileStages...) {
		b.join(stages[stage])
	}
}

// join gives each item to every row that it describes, in the table of each corpus. A row prefers its own source's.
func (b *builder) join(items []placing) {
	joined := map[*item]bool{}
	for _, ownSource := range []bool{true, false} {
		for _, p := range items {
			for _, table := range b.tables {
				if !table.admits(p) {
					continue
				}
				for _, row := range table.Rows {
					if row.lacks(p) && (!ownSource || row.items[0].source == p.source) {
						table.put(row, p)
						joined[p.item] = true
					}
				}
			}
		}
	}
	for _, p := range items {
		if !joined[p.item] {
			b.newRow(p)
		}
	}
}

// borrowReferences gives a table the row of a reference that was measured outside the comparison.
func (b *builder) borrowReferences() {
	for _, table := range b.tables {
		if slices.ContainsFunc(table.Rows, func(row *Row) bool {
			return row.items[0].entry.Stage == evidence.StageRef
		}) {
			continue
		}
		if reference := b.referenceOf(table.Rows[0].items[0]); reference != nil {
			if p := b.placing(reference); table.admits(p) {
				table.addRow(p)
			}
		}
	}
}

func (b *builder) newRow(p placing) {
	var home *Table
	for _, table := range b.tables {
		if table.admits(p) && (home == nil || !home.hasRun(p.run) && table.hasRun(p.run)) {
			home = table
		}
	}
	if home == nil {
		home = &Table{Settings: map[string]evidence.Fields{}}
		b.tables = append(b.tables, home)
	}
	home.addRow(p)
}

func (t *Table) hasRun(run *evidence.Run) bool {
	return slices.ContainsFunc(t.Rows, func(row *Row) bool { return row.items[0].run == run })
}

func (t *Table) admits(p placing) bool {
	if p.entry.Stage == evidence.StageExplain && t.Corpus != "" && t.Corpus != p.entry.Corpus {
		return false
	}
	if p.shared == nil {
		return !p.scoring() || t.Corpus == p.entry.Corpus
	}
	settings, hasStage := t.Settings[p.section()]
	return (t.Protocol == nil || p.isGuest() || maps.Equal(t.Protocol, p.shared)) &&
		(!hasStage || maps.Equal(settings, p.settings))
}

func (t *Table) addRow(p placing) {
	row := &Row{Checkpoint: p.entry.Checkpoint}
	t.Rows = append(t.Rows, row)
	t.put(row, p)
}

func (t *Table) put(row *Row, p placing) {
	row.items = append(row.items, p.item)
	if p.scoring() {
		t.Corpus = cmp.Or(t.Corpus, p.entry.Corpus)
	}
	if p.shared != nil {
		t.Settings[p.section()], row.Varied = p.settings, p.varied.With(row.Varied)
	}
	if p.isGuest() {
		row.Target = p.shared
	} else if p.shared != nil {
		t.Protocol = p.shared
	}
}

// lacks reports whether the item is of this row's checkpoint, and of a stage that the row does not have yet.
func (r *Row) lacks(p placing) bool {
	if r.Checkpoint != p.entry.Checkpoint || p.isGuest() && r.Target != nil && !maps.Equal(r.Target, p.shared) {
		return false
	}
	if r.Varied != nil && p.varied != nil &&
		slices.ContainsFunc(r.Varied.Changes(p.varied), func(c evidence.Change) bool {
			// A setting of one stage is absent from the others.
			return evidence.IsTargetField(c.Field) || c.From != "" && c.To != ""
		}) {
		return false
	}
	return !slices.ContainsFunc(r.items, func(held *item) bool {
		otherKnobs := p.shared != nil && held.result != nil &&
			!maps.Equal(held.subject().Overrides, p.subject().Overrides)
		return held.entry.Stage == p.entry.Stage || held.entry.Stage == evidence.StageFloor ||
			otherKnobs || !sameFiles(held.subject(), p.subject())
	})
}

// apartFrom names the differences from the most alike of the earlier tables.
func (t *Table) apartFrom(earlier []*Table) *Apart {
	var apart *Apart
	for i, other := range earlier {
		if t.Protocol == nil || other.Protocol == nil {
			continue
		}
		changes := other.Protocol.Changes(t.Protocol)
		for _, section := range slices.Sorted(maps.Keys(t.Settings)) {
			if theirs, both := other.Settings[section]; both {
				changes = append(changes, theirs.Changes(t.Settings[section])...)
			}
		}
		changes = causes(changes)
		if len(changes) > 0 && (apart == nil || len(changes) < len(apart.Changes)) {
			apart = &Apart{i + 1, changes}
		}
	}
	return apart
}

// causes leaves out a change of dump that follows from another change, and says each change once.
func causes(changes []evidence.Change) []evidence.Change {
	var kept []evidence.Change
	for _, change := range changes {
		if !slices.Contains(kept, change) && (change.Field != evidence.FieldDump || len(changes) == 1) {
			kept = append(kept, change)
		}
	}
	return kept
}
