package report

import (
	"cmp"
	"encoding/csv"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

// CSV prints a line a row, with numbers unrounded. Its columns are the same whatever was measured,
// except that those of any stage's own metrics follow at the end.
func CSV(w io.Writer, c *comparison.Comparison) error {
	var rows []*comparison.Row
	for _, t := range c.Tables {
		rows = append(rows, t.Rows...)
	}
	added := stageMetrics(rows)
	var lines [][]string
	for i, t := range c.Tables {
		for _, row := range t.Rows {
			r := recordOf(i+1, t, row)
			for _, descriptor := range added {
				value, measured := row.Metrics[descriptor.Metric]
				r.number(asText(string(descriptor.Metric)), value, measured)
				if hasInterval(descriptor) {
					r.limits(asText(string(descriptor.Metric)), row.Intervals, descriptor.Metric)
				}
			}
			if lines == nil {
				lines = append(lines, r.names)
			}
			lines = append(lines, r.values)
		}
	}
	return csv.NewWriter(w).WriteAll(lines)
}

// hasInterval is true of the rates, which have repeats, and of the means of scored retrieval.
func hasInterval(d evidence.Descriptor) bool {
	return d.Noisy && d.Better == evidence.Higher || d.Unit == evidence.Nats && evidence.NeedleMetrics.Has(d.Metric)
}

type record struct{ names, values []string }

func (r *record) add(name, value string) {
	r.names, r.values = append(r.names, name), append(r.values, value)
}

func (r *record) text(name, value string) { r.add(name, asText(value)) }

// asText keeps a spreadsheet from running the value as a formula.
func asText(value string) string {
	value = display.Line(value)
	if strings.IndexAny(strings.TrimSpace(value), "=+-@") == 0 {
		return "'" + value
	}
	return value
}

func (r *record) number(name string, value float64, measured bool) {
	if measured {
		r.add(name, strconv.FormatFloat(value, 'f', -1, 64))
	} else {
		r.add(name, "")
	}
}

func (r *record) limits(name string, intervals stats.Intervals, metric evidence.Metric) {
	interval, estimated := intervals[metric]
	r.number(name+"_low", interval.Low, estimated)
	r.number(name+"_high", interval.High, estimated)
}

func recordOf(number int, t *comparison.Table, row *comparison.Row) *record {
	r := new(record)
	r.add("table", strconv.Itoa(number))
	r.text("corpus", t.Corpus)
	r.text("checkpoint", row.Label)
	r.text("role", string(row.Role))
	r.number("bytes", float64(row.Bytes), row.Bytes > 0)
	r.number("bits_per_weight", row.BitsPerWeight, row.BitsPerWeight > 0)
	r.text("verify", strings.ToLower(verifyCell(row).Text))
	for _, descriptor := range evidence.Common {
		metric := descriptor.Metric
		if metric == evidence.KLP999 {
			continue // It stands last, so that the columns of earlier releases keep their places.
		}
		value, measured := row.Metrics[metric]
		r.number(string(metric), value, measured)
		if slices.Contains([]evidence.Metric{evidence.PPLRatio, evidence.KLMean, evidence.Top1, evidence.HitRate},
			metric) {
			r.limits(string(metric), row.Intervals, metric)
		}
	}
	var tied, failures []string
	for _, metric := range slices.Sorted(maps.Keys(row.WithinNoise)) {
		tied = append(tied, string(metric)+" of "+row.WithinNoise[metric])
	}
	for _, job := range row.Jobs {
		for _, f := range findingsOfJob(job) {
			if f.Tone == bad || f.Tone == strong {
				failures = append(failures, string(job.Stage)+": "+f.text)
			}
		}
	}
	r.text("within_noise", strings.Join(tied, "; "))
	r.add("best_for_size", strconv.FormatBool(row.BestForSize))
	r.add("partial", strconv.FormatBool(row.Partial))
	r.add("kl_lower_bound", strconv.FormatBool(row.Scoring != nil && row.Scoring.LowerBound))
	r.text("verdict", string(row.Verdict))
	r.text("failures", strings.Join(failures, "; "))
	r.pair(t, row)
	r.text("sha256", string(row.Weights()))
	r.text("overrides", fields(row.Subject.Overrides, whole))
	r.text("protocol", fields(t.TargetOf(row).With(t.Settings[comparison.SectionPPL]).With(row.Varied), whole))
	worst := evidence.Passage{}
	if len(row.Passages) > 0 {
		worst = row.Passages[0]
	}
	r.text("worst_passage", worst.Context+worst.Target)
	r.reservations(row)
	tail, measured := row.Metrics[evidence.KLP999]
	r.number(string(evidence.KLP999), tail, measured)
	return r
}

// reservations are what a reader of the verdict alone would miss.
func (r *record) reservations(row *comparison.Row) {
	var accepted []string
	cachedCommit := ""
	for _, job := range row.Jobs {
		cachedCommit = cmp.Or(cachedCommit, job.CachedCommit)
		for _, fault := range job.Faults {
			if fault.Accepted {
				accepted = append(accepted, fault.Name)
			}
		}
	}
	r.text("accepted", strings.Join(accepted, "; "))
	r.text("not_judged", row.NotJudged)
	r.text("cached_commit", cachedCommit)
}

func (r *record) pair(t *comparison.Table, row *comparison.Row) {
	var pair comparison.Pair
	if i := slices.IndexFunc(t.Pairs, func(p comparison.Pair) bool { return p.To == row.Label }); i >= 0 {
		pair = t.Pairs[i]
	}
	r.text("paired_with", pair.From)
	for _, m := range pairedMetrics {
		interval, paired := pair.Intervals[m.metric]
		r.number("paired_"+string(m.metric), interval.Value, paired)
		r.limits("paired_"+string(m.metric), pair.Intervals, m.metric)
	}
	if pair.Retrieval == nil {
		r.add("paired_retrieval_p", "")
	} else {
		r.number("paired_retrieval_p", pair.Retrieval.P, true)
	}
}
