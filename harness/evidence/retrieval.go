package evidence

// Retrieval is how one retrieval case ended.
type Retrieval string

// The ends of a retrieval case.
const (
	Hit       Retrieval = "hit"
	Miss      Retrieval = "miss"
	Truncated Retrieval = "out_of_tokens"
)

// Case is one question about one needle. Under one protocol every checkpoint gets the same cases.
type Case struct {
	// Name is unique in a result and pairs cases across results.
	Name string `json:"name"`
	// Haystack is shared by the cases asked of one text. They are not independent, so it is the unit of statistics.
	Haystack string `json:"haystack"`
	// Depth is the prompt's length in tokens.
	Depth int `json:"depth"`
	// Position is the share of the haystack that lies before the needle.
	Position float64   `json:"position"`
	Outcome  Retrieval `json:"outcome"`
	// Tokens is the length of a scored case's code, and NLL and KL are sums over those tokens.
	Tokens int     `json:"tokens,omitempty"`
	NLL    float64 `json:"nll,omitempty"`
	KL     float64 `json:"kl,omitempty"`
}

// IsScored reports whether the case's right answer was scored, as opposed to an answer being generated.
func (c Case) IsScored() bool { return c.Tokens > 0 }

// The metrics of scored retrieval. The first three are means in nats per code.
const (
	NeedleNLL Metric = "needle_nll"
	NeedleKL  Metric = "needle_kl"
	// NeedleNLLChange is a candidate's NeedleNLL less the reference's.
	NeedleNLLChange Metric = "needle_nll_change"
	// MatchedDepth is the greatest depth up to which a candidate is shown to be no worse than the reference, or zero.
	MatchedDepth Metric = "matched_depth"
)

// NeedleMetrics describes them.
var NeedleMetrics = Descriptors{
	{Metric: NeedleNLL, Unit: Nats, Better: Lower, Quality: true, Headline: true, Tolerance: 0.1, LeastTolerance: 0.05},
	{Metric: NeedleKL, Unit: Nats, Better: Lower, Quality: true, Headline: true},
	{Metric: NeedleNLLChange, Unit: Nats, Better: Lower, Quality: true},
	{Metric: MatchedDepth, Unit: Count, Better: Higher, Quality: true},
}

// Answer is what the model said in one case. It may quote the haystack, so it is kept apart.
type Answer struct {
	Case string `json:"case"`
	Want string `json:"want"`
	Got  string `json:"got"`
}
