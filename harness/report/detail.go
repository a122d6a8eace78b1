package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

var confounded = fmt.Sprintf(
	"Under %d sequences reach some of these depths, so position is confounded with the text that lies there.",
	stats.MinSequences)

// document is an output that flows from top to bottom: the terminal or Markdown.
type document interface {
	Heading(text string)
	remark(text string)
	text(text string)
	// verbatim is for a line that is to be pasted.
	verbatim(line string)
	facts(facts []fact)
	grid(columns []column)
}

func writePairs(d document, t *comparison.Table) {
	for _, pair := range t.Pairs {
		d.Heading(reading(pair))
		d.facts(factsOf(pair))
	}
}

func writeDetail(d document, row *comparison.Row) {
	d.Heading(row.Label)
	d.facts(append(metricsOf(row), originOf(row, evidence.Brief)...))
	if row.ByPosition != nil {
		d.Heading(row.Label + ": KL by position")
		d.grid(append(bandColumns(row.ByPosition), bars(row.ByPosition)))
		if row.ByPosition.Confounded {
			d.remark(confounded)
		}
	}
	for i, passage := range row.Passages {
		d.Heading(fmt.Sprintf("%s: worst passage %d", row.Label, i+1))
		d.facts(factsOfPassage(passage))
	}
	if len(row.Cases) > 0 {
		d.Heading(row.Label + ": retrieval by depth in tokens and place of the needle")
		d.grid(retrievalGrid(row.Cases))
		d.facts(misses(row))
	}
	if row.Needles != nil {
		byDepth, byPosition := needleGrids(row.Needles)
		d.Heading(row.Label + ": scored retrieval, with 95% intervals")
		d.grid(byDepth)
		d.grid(byPosition)
	}
	for _, job := range row.Jobs {
		if len(job.Checks) > 0 {
			d.Heading(row.Label + ": " + string(job.Stage))
			d.facts(factsOfChecks(job.Checks))
		}
		if len(job.Differences) > 0 {
			d.Heading(row.Label + ": settings that differ from the reference's")
			d.facts(factsOfDifferences(job.Differences))
		}
	}
	if len(row.Absent) > 0 {
		d.remark(absent(row))
	}
}

func factsOfChecks(checks []evidence.Check) []fact {
	var facts []fact
	for _, check := range checks {
		facts = append(facts, fact{outcomeWords[check.Outcome], checked(check)})
		if check.Request != "" && check.Outcome != evidence.Pass {
			facts = append(facts, fact{"", check.Request})
		}
	}
	return facts
}

func factsOfDifferences(differences []evidence.Difference) (facts []fact) {
	for _, difference := range differences {
		facts = append(facts, fact{string(difference.Severity), difference.String()})
	}
	return facts
}

var outcomeWords = map[evidence.Outcome]string{
	evidence.Pass: "pass", evidence.Fail: "FAIL", evidence.Warning: "warn", evidence.NotApplicable: "n/a",
	evidence.Unchecked: "note",
}

func absent(row *comparison.Row) string {
	return fmt.Sprintf("%s: %s was pruned or not copied", row.Label, strings.Join(row.Absent, " and "))
}

// metricsOf lists all of a row's numbers under the names that gates use, with a stage's own last.
func metricsOf(row *comparison.Row) []fact {
	var facts []fact
	for _, descriptor := range slices.Concat(evidence.Common, row.Descriptors) {
		metric := descriptor.Metric
		value, measured := row.Metrics[metric]
		if !measured {
			continue
		}
		text := exact(value)
		if interval, estimated := row.Intervals[metric]; estimated {
			text += fmt.Sprintf(" (%.5g to %.5g)", interval.Low, interval.High)
		} else if !stats.Steady(metric, row.Metrics[evidence.Positions]) {
			text = "too few positions lie beyond it"
		}
		facts = append(facts, fact{string(metric), text})
	}
	return facts
}

// originOf says what was measured, where and when.
func originOf(row *comparison.Row, write func(string) string) []fact {
	var facts []fact
	for _, file := range row.Subject.Files {
		facts = append(facts, fact{file.Role, describeFile(file, write)})
	}
	if len(row.Subject.Overrides) > 0 {
		facts = append(facts, fact{"its own", fields(row.Target.With(row.Subject.Overrides), write)})
	}
	for _, job := range row.Jobs {
		if !job.Started.IsZero() {
			facts = append(facts, fact{
				string(job.Stage), job.Started.UTC().Format(time.DateTime) + " UTC on " + job.Host.Name + ", result " +
					job.Result,
			})
		}
	}
	return facts
}

func bandColumns(profile *stats.Profile) []column {
	return filled(
		columnOf("context", false, profile.Bands, func(b stats.Band) cell {
			return cell{Text: count(b.From) + " to " + count(b.To)}
		}),
		columnOf("positions", true, profile.Bands, func(b stats.Band) cell { return cell{Text: count(b.Positions)} }),
		columnOf(titleKL, true, profile.Bands, func(b stats.Band) cell {
			return cell{Text: Number(evidence.KLMean, b.KL)}
		}),
		columnOf("95% interval", true, profile.Bands, func(b stats.Band) cell {
			if b.Interval == nil {
				return cell{}
			}
			return cell{Text: span(Number, evidence.KLMean, *b.Interval)}
		}),
	)
}

func bars(profile *stats.Profile) column {
	const longest = 20
	highest := slices.MaxFunc(profile.Bands, func(a, b stats.Band) int { return cmp.Compare(a.KL, b.KL) }).KL
	c := column{Cells: make([]cell, len(profile.Bands))}
	for i, band := range profile.Bands {
		if band.KL > 0 {
			c.Cells[i] = cell{Text: strings.Repeat("█", int(longest*band.KL/highest+0.5)), Tone: quiet}
		}
	}
	return c
}

// factsOfPassage quotes tokens, so that their spaces and line ends show.
func factsOfPassage(p evidence.Passage) []fact {
	facts := []fact{
		{"KL " + Number(evidence.KLMean, p.KL), fmt.Sprintf("sequence %d, position %d", p.Sequence, p.Offset)},
		{"context", "…" + p.Context},
		{"true token", strconv.Quote(p.Target)},
	}
	for _, side := range []struct {
		name string
		top  []evidence.Choice
	}{{"reference", p.ReferenceTop}, {"candidate", p.CandidateTop}} {
		if len(side.top) > 0 {
			facts = append(facts, fact{side.name, choices(side.top)})
		}
	}
	return facts
}

func choices(top []evidence.Choice) string {
	var parts []string
	for _, choice := range top {
		part := strconv.Quote(choice.Text)
		if choice.Probability > 0 {
			part += " " + percent(choice.Probability)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

// retrievalGrid has a row for each depth and a column for each place of the needle.
func retrievalGrid(cases []evidence.Case) []column {
	byPlace := map[float64]map[int][]evidence.Retrieval{}
	var depths []int
	for _, c := range cases {
		if byPlace[c.Position] == nil {
			byPlace[c.Position] = map[int][]evidence.Retrieval{}
		}
		byPlace[c.Position][c.Depth], depths = append(byPlace[c.Position][c.Depth], c.Outcome), append(depths, c.Depth)
	}
	depths = slices.Compact(slices.Sorted(slices.Values(depths)))
	columns := []column{columnOf("depth", false, depths, func(depth int) cell { return cell{Text: count(depth)} })}
	for _, position := range slices.Sorted(maps.Keys(byPlace)) {
		columns = append(columns, columnOf(place(position), true, depths, func(depth int) cell {
			outcomes := byPlace[position][depth]
			hits := len(slices.DeleteFunc(slices.Clone(outcomes), func(o evidence.Retrieval) bool {
				return o != evidence.Hit
			}))
			c := cell{Text: fmt.Sprintf("%d/%d", hits, len(outcomes)), Tone: caution}
			switch {
			case len(outcomes) == 0:
				return cell{}
			case hits == len(outcomes):
				c.Tone = good
			case hits == 0:
				c.Tone = bad
			}
			return c
		}))
	}
	return columns
}

// misses describes each generated case that was not a hit, with the answer where it was loaded.
func misses(row *comparison.Row) []fact {
	var facts []fact
	for _, c := range row.Cases {
		if c.Outcome == evidence.Hit || c.IsScored() {
			continue
		}
		text := fmt.Sprintf("depth %s, needle at %.3g%%", count(c.Depth), 100*c.Position)
		if i := slices.IndexFunc(row.Answers, func(a evidence.Answer) bool { return a.Case == c.Name }); i >= 0 {
			text += fmt.Sprintf(": wanted %q, got %.200q", row.Answers[i].Want, row.Answers[i].Got)
		}
		facts = append(facts, fact{strings.ReplaceAll(string(c.Outcome), "_", " "), text})
	}
	return facts
}
