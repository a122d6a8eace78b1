package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

// title names a table by what a reader would look for.
func title(c *comparison.Comparison, t *comparison.Table) string {
	parts := []string{t.Corpus, t.Protocol[evidence.FieldEngine], t.Protocol[evidence.FieldGPUModel]}
	if t.Reference != "" && len(t.Rows) > 1 {
		parts = append(parts, "against "+t.Reference)
	}
	if len(c.Vary) > 0 {
		parts = append(parts, "varying "+strings.Join(c.Vary, ", "))
	}
	text := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " · ")
	if len(c.Tables) > 1 {
		return strings.TrimSuffix(fmt.Sprintf("Table %d: %s", slices.Index(c.Tables, t)+1, text), ": ")
	}
	return text
}

// apart says why a table's rows are not ranked with an earlier table's.
func apart(t *comparison.Table) string {
	if t.Apart == nil {
		return ""
	}
	var differences []string
	for _, c := range t.Apart.Changes {
		differences = append(differences,
			fmt.Sprintf("%s is %s here and %s there", c.Field, evidence.Brief(c.To), evidence.Brief(c.From)))
	}
	return fmt.Sprintf("Set apart from table %d: %s.", t.Apart.Table, strings.Join(differences, "; "))
}

// note is a line under a table. Mark is the sign in the table that it explains, if any.
type note struct{ Mark, Text string }

func (n note) String() string { return strings.TrimSpace(n.Mark + " " + n.Text) }

// notesOf explains the marks that a table uses, and what is special about any row.
func notesOf(t *comparison.Table) []note {
	return slices.Concat(legendOf(t), notesOnRows(t), notesOnVerdicts(t))
}

// legendOf explains a table's marks and columns.
func legendOf(t *comparison.Table) []note {
	var notes []note
	add := func(mark, format string, args ...any) {
		notes = append(notes, note{mark, fmt.Sprintf(format, args...)})
	}
	some := func(test func(*comparison.Row) bool) bool { return slices.ContainsFunc(t.Rows, test) }
	if some(func(r *comparison.Row) bool { return r.BestForSize }) {
		add(markBest, "best for its size: any file as small is further from the reference, or fails")
	}
	if some(t.IsCacheVariant) {
		add("", "rows of one file that differ in their KV cache are compared by memory, which stage speed measures")
	}
	for _, tie := range ties(t) {
		add(markNoise, "%s", tie)
	}
	if some(func(r *comparison.Row) bool { return r.Scoring != nil && r.Scoring.LowerBound }) {
		add("≥", "a lower bound: the true KL can only be higher")
	}
	for _, g := range grouped(t.Rows, func(r *comparison.Row) string {
		if !r.Partial {
			return ""
		}
		return "partial, stopped after " + count(r.Metrics[evidence.Positions]) + " positions"
	}) {
		add(markPartial, "%s", g)
	}
	if some(func(r *comparison.Row) bool { return r.Partial }) {
		add(markPartial, "a partial ppl is of part of the text, and a pass that rests on it is provisional")
	}
	if brokenReference(t) {
		add("", "the reference itself failed, so being close to it proves little")
	}
	if some(func(r *comparison.Row) bool { return len(r.Varied) > 0 && scoredCandidate(r) }) {
		add("", "each KL is from the reference as measured under that row's own value")
	}
	if some(func(r *comparison.Row) bool { return r.Role == comparison.Floor }) {
		add("", "noise floor: the reference against itself at another batch size")
	}
	if some(func(r *comparison.Row) bool { return r.Needles != nil && r.Needles.Finding != "" }) {
		add("", needlesNote)
	}
	if text := speedNote(t); text != "" {
		add("", "%s", text)
	}
	return notes
}

// notesOnRows says what was found of some rows, or what sets them apart.
func notesOnRows(t *comparison.Table) []note {
	return append(perplexityNotes(t), notesBy(t, ownSettings, noInterval, needleLoss, retrievalLoss)...)
}

func notesOnVerdicts(t *comparison.Table) []note { return notesBy(t, notJudged) }

func notesBy(t *comparison.Table, describers ...func(*comparison.Row) string) (notes []note) {
	for _, describe := range describers {
		for _, remark := range grouped(t.Rows, describe) {
			notes = append(notes, note{Text: remark.String()})
		}
	}
	return notes
}

// perplexityNotes puts in words the differences that the table shows only by a missing mark.
func perplexityNotes(t *comparison.Table) (notes []note) {
	for _, side := range []string{"higher", "lower"} {
		rows := candidates(t, func(row *comparison.Row) bool {
			ratio, paired := row.Intervals[evidence.PPLRatio]
			return paired && !ratio.Holds(1) && (ratio.Value > 1) == (side == "higher")
		})
		if len(rows) > 0 {
			notes = append(notes, note{Text: fmt.Sprintf("%s %s a %s ppl than the reference, beyond noise",
				named(rows), english.PluralWord(len(rows), "has", "have"), side)})
		}
	}
	return notes
}

// brokenReference reports whether candidates were scored against a pass that failed its own gates or drifted.
func brokenReference(t *comparison.Table) bool {
	job := t.Rows[0].Job(evidence.StageRef)
	return job != nil && job.Status == evidence.Failed && slices.ContainsFunc(t.Rows, scoredCandidate)
}

func scoredCandidate(row *comparison.Row) bool {
	return row.Role == comparison.Candidate && row.Scoring != nil
}

// ties says what the mark of noise means in each column that has it.
func ties(t *comparison.Table) (sentences []string) {
	explain := func(other string, titles map[evidence.Metric]string) {
		var marked []string
		for metric, title := range titles {
			if slices.ContainsFunc(t.Rows, func(r *comparison.Row) bool { return r.WithinNoise[metric] != "" }) {
				marked = append(marked, title)
			}
		}
		if len(marked) > 0 {
			slices.Sort(marked)
			sentences = append(sentences,
				fmt.Sprintf("this %s is within noise of %s", strings.Join(marked, " or "), other))
		}
	}
	explain("the reference's", map[evidence.Metric]string{evidence.PPLRatio: "ppl", evidence.HitRate: titleRetrieval})
	explain("the row with the next lower KL",
		map[evidence.Metric]string{evidence.KLMean: titleKL, evidence.Top1: titleTop1})
	return sentences
}

// Remarks say once what holds for several checkpoints.
type Remarks []Remark

// Remark is a text with the names of all that it is true of.
type Remark struct {
	Text  string
	Names []string
}

func (r Remark) String() string { return strings.Join(r.Names, ", ") + ": " + r.Text }

// Add notes what is true of one checkpoint. It passes over an empty text.
func (rs *Remarks) Add(name string, texts ...string) {
	for _, text := range texts {
		if i := slices.IndexFunc(*rs, func(r Remark) bool { return r.Text == text }); i >= 0 {
			(*rs)[i].Names = append((*rs)[i].Names, name)
		} else if text != "" {
			*rs = append(*rs, Remark{text, []string{name}})
		}
	}
}

func grouped(rows []*comparison.Row, describe func(*comparison.Row) string) (remarks Remarks) {
	for _, row := range rows {
		remarks.Add(row.Label, describe(row))
	}
	return remarks
}

func ownSettings(row *comparison.Row) string {
	own := row.Target.With(row.Subject.Overrides)
	if pack, packed := own[evidence.FieldPack]; packed {
		delete(own, evidence.FieldPack)
		return "is from pack " + evidence.Brief(pack) + ", measured with " + fields(own, evidence.Brief)
	}
	for _, ofTheConfig := range []string{evidence.FieldBackend, evidence.FieldGPUModel} {
		delete(own, ofTheConfig)
	}
	if own["model"] == row.Checkpoint {
		delete(own, "model")
	}
	if len(own) == 0 || row.Role == comparison.Floor {
		return ""
	}
	return "has its own " + fields(own, evidence.Brief)
}

func noInterval(row *comparison.Row) string {
	if row.NoInterval == "" {
		return ""
	}
	return "no intervals, since " + row.NoInterval
}

func retrievalLoss(row *comparison.Row) string {
	switch test := row.Retrieval; {
	case test == nil, row.Needles != nil:
	case test.P < stats.Alpha:
		return "retrieval differs from the reference's, " + retrievalTest(test)
	case !test.CouldTell && test.Lost != test.Gained && !hasFault(row.Job(evidence.StageNiah)):
		return "retrieval has too few cases to tell it from the reference's"
	}
	return ""
}

func notJudged(row *comparison.Row) string {
	if row.NotJudged == "" || isOnlyTheYardstick(row) {
		return ""
	}
	return "not judged, since " + row.NotJudged
}

func retrievalTest(test *stats.RetrievalTest) string {
	return fmt.Sprintf("%d lost and %d gained (p = %.2g)", test.Lost, test.Gained, test.P)
}

func fields(f evidence.Fields, write func(string) string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		pairs = append(pairs, name+"="+write(f[name]))
	}
	return strings.Join(pairs, ", ")
}

func changes(list []evidence.Change) string {
	var parts []string
	for _, c := range list {
		parts = append(parts, c.Field+" "+evidence.Brief(c.From)+" → "+evidence.Brief(c.To)+c.Parts())
	}
	return strings.Join(parts, "; ")
}
