package evidence

import "slices"

// Metric names a number in a result. Gates use the same names.
type Metric string

// The common metrics. A stage may add its own.
const (
	PPL          Metric = "ppl"
	NLL          Metric = "nll"
	Positions    Metric = "positions"
	PPLRatio     Metric = "ppl_ratio"
	KLMean       Metric = "kl_mean"
	KLMedian     Metric = "kl_median"
	KLP90        Metric = "kl_p90"
	KLP99        Metric = "kl_p99"
	KLP999       Metric = "kl_p999"
	KLMax        Metric = "kl_max"
	Top1         Metric = "top1"
	DPMean       Metric = "dp_mean"
	DPRMS        Metric = "dp_rms"
	Hits         Metric = "hits"
	Cases        Metric = "cases"
	HitRate      Metric = "hit_rate"
	ChecksFailed Metric = "checks_failed"
	// CosineDrift is the mean of 1 - cosine between a candidate's embeddings and the reference's.
	CosineDrift Metric = "cosine_drift"
)

// Metrics are finite. One that was not measured is absent.
type Metrics map[Metric]float64

// Unit is free text, such as "tokens/s". These ones also decide how a table writes a value.
type Unit string

// The units that census knows.
const (
	Count   Unit = "count"
	Share   Unit = "share" // a fraction, shown as a percentage
	Ratio   Unit = "ratio" // shown as a change from 1
	Nats    Unit = "nats"
	Bytes   Unit = "bytes"
	Seconds Unit = "seconds"
)

// Direction is the way in which a metric improves.
type Direction string

// The directions. A metric may have neither.
const (
	Lower  Direction = "lower"
	Higher Direction = "higher"
)

// Descriptor is all that tables, exports, gates and drift need to know of a metric.
type Descriptor struct {
	Metric Metric    `json:"metric"`
	Unit   Unit      `json:"unit,omitempty"`
	Better Direction `json:"better,omitempty"`
	// Quality marks a measure of what the checkpoint says, as opposed to its speed or the size of a test.
	Quality bool `json:"quality,omitempty"`
	// Headline gives the metric a column in tables.
	Headline bool `json:"headline,omitempty"`
	// Digits is how many significant digits a table shows. Zero means three.
	Digits int `json:"digits,omitempty"`
	// Tolerance is how far the metric may drift, as a share of its baseline. Zero leaves it unwatched.
	Tolerance float64 `json:"tolerance,omitempty"`
	// LeastTolerance is in the metric's own unit. It keeps a value near zero from failing on rounding.
	LeastTolerance float64 `json:"least_tolerance,omitempty"`
	// Noisy marks a metric that differs from run to run. Only a loss beyond its tolerance and its noise fails as drift.
	Noisy bool `json:"noisy,omitempty"`
}

// GuardsQuality reports whether a gate on this side of the metric can catch a checkpoint that got worse.
func (d Descriptor) GuardsQuality(bound Bound) bool {
	return d.Quality && (d.Better == "" || (d.Better == Lower) == (bound == Max))
}

// Descriptors describe some metrics.
type Descriptors []Descriptor

// Common describes the common metrics, in the order of a CSV's columns.
// It also serves evidence that holds no descriptors.
var Common = Descriptors{
	{Metric: PPL, Better: Lower, Quality: true, Headline: true, Digits: 5, Tolerance: 0.005},
	{Metric: NLL, Unit: Nats, Better: Lower, Quality: true, Digits: 5},
	{Metric: Positions, Unit: Count},
	{Metric: PPLRatio, Unit: Ratio, Better: Lower, Quality: true, Headline: true},
	{Metric: KLMean, Unit: Nats, Better: Lower, Quality: true, Headline: true, Tolerance: 0.1, LeastTolerance: 1e-4},
	{Metric: KLMedian, Unit: Nats, Better: Lower, Quality: true},
	{Metric: KLP90, Unit: Nats, Better: Lower, Quality: true},
	{Metric: KLP99, Unit: Nats, Better: Lower, Quality: true},
	{Metric: KLP999, Unit: Nats, Better: Lower, Quality: true},
	{Metric: KLMax, Unit: Nats, Better: Lower, Quality: true},
	{Metric: Top1, Unit: Share, Better: Higher, Quality: true, Headline: true, Tolerance: 0.01},
	{Metric: DPMean, Quality: true},
	{Metric: DPRMS, Better: Lower, Quality: true},
	{Metric: Hits, Unit: Count, Better: Higher, Quality: true},
	{Metric: Cases, Unit: Count},
	{Metric: HitRate, Unit: Share, Better: Higher, Quality: true, Headline: true, Digits: 2, Tolerance: 0.1},
	{Metric: ChecksFailed, Unit: Count, Better: Lower},
	{Metric: CosineDrift, Better: Lower, Quality: true},
}

// Describe gives the descriptors of some common metrics.
func Describe(metrics ...Metric) (descriptors Descriptors) {
	for _, metric := range metrics {
		descriptors = append(descriptors, Common.Of(metric))
	}
	return descriptors
}

// Has reports whether the metric is among these.
func (d Descriptors) Has(metric Metric) bool {
	return slices.ContainsFunc(d, func(one Descriptor) bool { return one.Metric == metric })
}

// Of looks for a metric among these, and then among the common ones.
func (d Descriptors) Of(metric Metric) Descriptor {
	for _, list := range []Descriptors{d, Common} {
		for _, descriptor := range list {
			if descriptor.Metric == metric {
				return descriptor
			}
		}
	}
	return Descriptor{Metric: metric}
}

// Among keeps the descriptors of the metrics that were measured.
func (d Descriptors) Among(metrics Metrics) Descriptors {
	return slices.DeleteFunc(slices.Clone(d), func(one Descriptor) bool {
		_, measured := metrics[one.Metric]
		return !measured
	})
}

// Uncommon leaves out the descriptors that Of would find anyway.
func (d Descriptors) Uncommon() (uncommon Descriptors) {
	for _, descriptor := range d {
		if !slices.Contains(Common, descriptor) {
			uncommon = append(uncommon, descriptor)
		}
	}
	return uncommon
}
