package comparison

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"

	"census/harness/evidence"
)

// builder holds the state of one comparison.
type builder struct {
	*Library
	Options
	tables []*Table
	// writers are the references by the dump that each wrote, and nil for a dump whose result is not at hand.
	writers map[string]*item
}

func (l *Library) build(items []*item, options Options) *Comparison {
	b := &builder{Library: l, Options: options, writers: map[string]*item{}}
	for _, it := range items {
		l.load(it)
		if dump := it.protocol()[evidence.FieldDump]; it.entry.Stage == evidence.StageRef && dump != "" {
			b.writers[dump] = it
		}
	}
	if options.NoGates {
		dropGates(items)
	}
	judgeAnew(items)
	b.group(items)
	for i, table := range b.tables {
		table.Apart = table.apartFrom(b.tables[:i])
		for _, row := range table.Rows {
			b.fill(row)
			judgeRow(row, table.Corpus)
			if it := row.items[0]; len(table.Earlier) == 0 && it.replaced != nil && it.entry.Status != evidence.Error {
				table.Earlier = slices.DeleteFunc(it.replaced.protocol().Changes(it.protocol()),
					func(c evidence.Change) bool {
						return c.Field == evidence.FieldDump || c.Field == evidence.FieldInput
					})
			}
			if run := row.items[0].run; table.Reference == "" && run != nil {
				table.Reference = run.Reference
			}
		}
		b.sort(table.Rows)
		label(table.Rows, options.Public)
		table.listGates()
		if first := table.Rows[0]; first.Role == Reference {
			table.Reference = first.Checkpoint
		}
		b.estimate(table)
	}
	if options.Public {
		for _, table := range b.tables {
			table.hidePlaces()
		}
	}
	return &Comparison{Schema: evidence.Version, Vary: options.Vary, Tables: b.tables, Unreadable: l.Unreadable()}
}

// referenceOf finds the reference whose dump an item was scored against, in the comparison or else
// in the item's folder.
func (b *builder) referenceOf(it *item) *item {
	dump := it.protocol()[evidence.FieldDump]
	writer, searched := b.writers[dump]
	if !searched && dump != "" {
		if writer = b.open(it.folder).writerOf(dump); writer != nil {
			b.load(writer)
			writer.source = it.source
			if it.run != nil {
				writer.entry.Checkpoint = cmp.Or(it.run.Reference, writer.entry.Checkpoint)
			}
		}
		b.writers[dump] = writer
	}
	return writer
}

// fill gathers what the row's results say of it.
func (b *builder) fill(row *Row) {
	switch first := row.items[0]; {
	case first.entry.Stage == evidence.StageFloor:
		row.Role = Floor
	case first.ofReference():
		row.Role = Reference
	default:
		row.Role = Candidate
	}
	row.Metrics = evidence.Metrics{}
	for _, it := range row.items {
		job := Job{Entry: it.entry, Unjudged: it.run == nil}
		if it.result != nil {
			b.fillFrom(row, it)
			job.Started = it.result.Started
			job.Host = it.result.Host
			job.Provenance = it.result.Provenance
			job.Checks = it.result.Checks
			job.Differences = it.result.Differences
			job.Provenance.Containers = nil // command lines hold the user's paths
			if it.hasArtifact(evidence.ArtifactLog) {
				job.Log = it.folder.ArtifactPath(it.result, evidence.ArtifactLog)
			}
		}
		if it.run != nil && it.run.Terms != nil {
			listing, _ := it.run.Terms.Listing(it.entry.Checkpoint)
			row.Source = cmp.Or(row.Source, listing.Source)
		}
		row.addMetrics(it)
		row.Partial = row.Partial || it.entry.Partial
		row.Jobs = append(row.Jobs, job)
	}
}

// addMetrics keeps two stages' metrics of one name apart, except that failed checks add up over all stages.
func (r *Row) addMetrics(it *item) {
	described := it.entry.Descriptors
	if it.result != nil {
		described = slices.Concat(described, it.result.Descriptors)
	}
	for _, metric := range slices.Sorted(maps.Keys(it.entry.Metrics)) {
		name := NameInRow(it.entry.Stage, metric)
		if metric == evidence.ChecksFailed {
			r.Metrics[name] += it.entry.Metrics[metric]
			continue
		}
		r.Metrics[name] = it.entry.Metrics[metric]
		if !evidence.Common.Has(name) {
			descriptor := described.Of(metric)
			descriptor.Metric = name
			r.Descriptors = append(r.Descriptors, descriptor)
		}
	}
}

// NameInRow is a metric's key in Row.Metrics. A common metric has its bare name when it comes from the stage
// that it is known from. Any other is named as a gate would name it, such as "speed.decode_tps".
func NameInRow(stage evidence.Stage, metric evidence.Metric) evidence.Metric {
	usual := slices.Contains(ScoringStages, stage) && evidence.Common.Has(metric)
	switch metric {
	case evidence.Hits, evidence.Cases, evidence.HitRate:
		usual = stage == evidence.StageNiah
	case evidence.CosineDrift:
		usual = stage == "api"
	case evidence.ChecksFailed:
		usual = true
	}
	if usual || stage == evidence.StageNiah && evidence.NeedleMetrics.Has(metric) {
		return metric
	}
	return evidence.Metric(stage) + "." + metric
}

func (b *builder) fillFrom(row *Row, it *item) {
	result := it.result
	if len(row.Subject.Files) == 0 {
		row.Subject.Files, row.Bytes = result.Subject.Files, result.Subject.WeightBytes()
	}
	if len(row.Subject.Overrides) == 0 {
		row.Subject.Overrides = maps.Clone(result.Subject.Overrides)
	}
	if result.Model != nil {
		row.BitsPerWeight = cmp.Or(row.BitsPerWeight, result.Model.BitsPerWeight)
		row.Recipe = cmp.Or(row.Recipe, result.Model.Recipe)
	}
	switch {
	case it.scoring():
		row.Scoring = result.Scoring
		b.readPrivate(row, it, evidence.ArtifactPassages, &row.Passages)
	case it.entry.Stage == evidence.StageExplain:
		row.Explanation = result.Explanation
	case it.entry.Stage == evidence.StageNiah:
		row.Cases = result.Cases
		b.readPrivate(row, it, evidence.ArtifactAnswers, &row.Answers)
	}
}

func (b *builder) readPrivate(row *Row, it *item, name string, into any) {
	if !b.Passages || !it.hasArtifact(name) {
		return
	}
	content, err := it.folder.ReadArtifact(it.result, name)
	if errors.Is(err, fs.ErrNotExist) {
		row.Absent = append(row.Absent, name)
	} else if err != nil {
		b.note(err)
	} else if err := json.Unmarshal(content, into); err != nil {
		b.note(fmt.Errorf("%s is damaged: %w", it.folder.ArtifactPath(it.result, name), err))
	}
}

// sort puts the reference first and ranks the rest by KL.
// Under Vary, each checkpoint's rows stand together, oldest first.
func (b *builder) sort(rows []*Row) {
	rank := func(row *Row) float64 {
		kl, scored := row.Metrics[evidence.KLMean]
		switch {
		case row.Role == Reference:
			return math.Inf(-1)
		case !scored:
			return math.Inf(1)
		}
		return kl
	}
	slices.SortStableFunc(rows, func(x, y *Row) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(y.Bytes, x.Bytes))
	})
	if len(b.Vary) > 0 {
		ranked := slices.Clone(rows)
		place := func(row *Row) int { return slices.IndexFunc(ranked, row.sameCheckpoint) }
		slices.SortStableFunc(rows, func(x, y *Row) int {
			return cmp.Or(cmp.Compare(place(x), place(y)), x.Jobs[0].Started.Compare(y.Jobs[0].Started))
		})
	}
}

func (r *Row) sameCheckpoint(other *Row) bool {
	return r.Checkpoint == other.Checkpoint && r.Role == other.Role
}
