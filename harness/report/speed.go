package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"census/harness/evidence"
	"census/harness/report/comparison"
)

// speedDepths lists the depths at which a table's speeds were measured, in ascending order.
func speedDepths(t *comparison.Table) (depths []int) {
	for text := range strings.SplitSeq(t.Settings[string(evidence.StageSpeed)][evidence.FieldDepths], ",") {
		if depth, err := strconv.Atoi(text); err == nil {
			depths = append(depths, depth)
		}
	}
	return depths
}

// speedColumns lays out stage speed, and names the metrics that it has given a column.
// The columns are absent where the rows were not all measured at the same depths.
func speedColumns(t *comparison.Table) (columns []column, shown []evidence.Metric) {
	depths := speedDepths(t)
	if len(depths) == 0 {
		return nil, nil
	}
	add := func(title string, metric evidence.Metric) {
		name, isFirst := comparison.NameInRow(evidence.StageSpeed, metric), len(shown) == 0
		c := columnOf(title, true, t.Rows, func(row *comparison.Row) cell {
			if job := row.Job(evidence.StageSpeed); isFirst && job != nil && len(job.Metrics) == 0 {
				return statusCell(job)
			}
			return metricCell(name)(row)
		})
		c.group = groupSpeed
		columns, shown = append(columns, c), append(shown, name)
	}
	for i, depth := range depths {
		prefill, decode := evidence.PrefillTPS, evidence.DecodeTPS
		if i < len(depths)-1 {
			prefill, decode = prefill.AtDepth(depth), decode.AtDepth(depth)
		}
		add("prefill@"+briefDepth(depth), prefill)
		add("decode@"+briefDepth(depth), decode)
	}
	add("load", evidence.LoadSeconds)
	add("memory", evidence.PeakBytes)
	add("KV cache", evidence.CacheBytes)
	return columns, shown
}

// briefDepth spells a depth as a config may.
func briefDepth(depth int) string {
	if depth > 0 && depth%1024 == 0 {
		return strconv.Itoa(depth/1024) + "k"
	}
	return strconv.Itoa(depth)
}

// speedNote says what the speed columns hold, and where they were measured.
func speedNote(t *comparison.Table) string {
	measured := func(metric evidence.Metric) (values []float64) {
		for _, row := range t.Rows {
			if value, has := row.Speed(metric); has {
				values = append(values, value)
			}
		}
		return values
	}
	if len(speedDepths(t)) == 0 || len(measured(evidence.PrefillTPS))+len(measured(evidence.DecodeTPS)) == 0 {
		return ""
	}
	text := "prefill and decode are tokens per second at that depth"
	if host := t.Settings[string(evidence.StageSpeed)][evidence.FieldHost]; host != "" {
		text += ", on " + host
	}
	if len(measured(evidence.PeakBytes)) == 0 {
		return text
	}
	place := "the host's"
	if len(measured(evidence.HostBytes)) > 0 {
		place = "the GPU's"
	}
	text += fmt.Sprintf("; memory is %s peak, KV cache included", place)
	if contexts := slices.Compact(measured(evidence.ServedContext)); len(contexts) == 1 {
		text += ", at a context of " + count(contexts[0])
	}
	return text
}
