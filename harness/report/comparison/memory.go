package comparison

import (
	"cmp"
	"slices"

	"census/harness/evidence"
)

// cacheKnobs change the size of the KV cache and leave the file as it is.
var cacheKnobs = []string{"cache-type-k", "cache-type-v", "swa-full", "kv-cache-dtype"}

// Speed gives one of the metrics of stage speed.
func (r *Row) Speed(metric evidence.Metric) (value float64, measured bool) {
	value, measured = r.Metrics[NameInRow(evidence.StageSpeed, metric)]
	return value, measured
}

// CompareSize orders two rows by the size of their weights. Rows of one file that differ in a KV-cache knob are ordered
// by their memory instead, and known is false where that was not measured.
func CompareSize(a, b *Row) (order int, known bool) {
	if !a.differsInCache(b) {
		return cmp.Compare(a.Bytes, b.Bytes), true
	}
	// The cache's own size is exact, while a peak also holds some noise.
	for _, metric := range []evidence.Metric{evidence.CacheBytes, evidence.PeakBytes} {
		first, hasFirst := a.Speed(metric)
		second, hasSecond := b.Speed(metric)
		if hasFirst && hasSecond {
			return cmp.Compare(first, second), true
		}
	}
	return 0, false
}

func (r *Row) differsInCache(other *Row) bool {
	return r.Weights() == other.Weights() && slices.ContainsFunc(cacheKnobs, func(knob string) bool {
		return r.Subject.Overrides[evidence.KnobPrefix+knob] != other.Subject.Overrides[evidence.KnobPrefix+knob]
	})
}

// IsCacheVariant reports whether the table has another row of the same file with another KV cache.
func (t *Table) IsCacheVariant(row *Row) bool {
	return row.Role == Candidate && slices.ContainsFunc(t.Rows, func(other *Row) bool {
		return other.Role == Candidate && row.differsInCache(other)
	})
}
