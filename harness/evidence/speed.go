package evidence

import (
	"fmt"
	"strings"
)

// The metrics of stage speed. The two rates are those at the greatest depth.
const (
	PrefillTPS  Metric = "prefill_tps"
	DecodeTPS   Metric = "decode_tps"
	LoadSeconds Metric = "load_seconds"
	// PeakBytes is the memory that must fit: the GPU's, or the host's where no GPU is used.
	PeakBytes Metric = "peak_bytes"
	// CacheBytes is the KV cache, which is part of PeakBytes unless some of it stays on the host.
	CacheBytes Metric = "cache_bytes"
	// HostBytes is the host's memory that a server on a GPU holds as well.
	HostBytes Metric = "host_bytes"
	// ServedContext is the context, in tokens, that the memory was measured at.
	ServedContext Metric = "served_context"
)

// FieldDepths lists the depths of a stage's prompts in its protocol, in ascending order and with commas between.
const FieldDepths = "depths"

// AtDepth names the metric as it is measured at one depth, such as decode_tps_4096.
func (m Metric) AtDepth(depth int) Metric { return Metric(fmt.Sprintf("%s_%d", m, depth)) }

// AtAnyDepth undoes AtDepth for a rate, and leaves any other metric as it is.
func (m Metric) AtAnyDepth() Metric {
	for _, rate := range []Metric{PrefillTPS, DecodeTPS} {
		if strings.HasPrefix(string(m), string(rate)+"_") {
			return rate
		}
	}
	return m
}
