package probe

import (
	"fmt"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
)

// Details is what a probe measured. Whatever could not be seen is absent.
type Details struct {
	// Model is the name that the server knows the checkpoint by.
	Model       string  `json:"model"`
	LoadSeconds float64 `json:"load_seconds,omitempty"`
	// Code is the planted code in a prompt with no filler.
	Code    Retrieval `json:"code"`
	Lengths []Length  `json:"lengths"`
}

// Retrieval is one request for a planted code. The filler is census's own, so the answer is not private.
type Retrieval struct {
	Outcome evidence.Retrieval `json:"outcome,omitempty"`
	Want    string             `json:"want,omitempty"`
	Got     string             `json:"got,omitempty"`
}

// Length is one context length. If it was not accepted, only Cause and Reason say more.
type Length struct {
	Tokens   int            `json:"tokens"`
	Accepted bool           `json:"accepted"`
	Cause    evidence.Cause `json:"cause,omitempty"`
	Reason   string         `json:"reason,omitempty"`

	Retrieval
	PromptTokens int `json:"prompt_tokens,omitempty"`
	// PrefillSeconds has every sample, and TokensPerSecond is their median speed, cached tokens left out.
	PrefillSeconds  []float64 `json:"prefill_seconds,omitempty"`
	TokensPerSecond float64   `json:"prefill_tokens_per_second,omitempty"`
	// Clock is "server" for the server's own timing, and "client" for the wait for one token.
	Clock string `json:"clock,omitempty"`

	// ServedContext is the context that the server was set up for. CacheBytes is its KV cache for all of that.
	ServedContext int   `json:"served_context,omitempty"`
	CacheBytes    int64 `json:"cache_bytes,omitempty"`
	// PeakBytes is the most host memory that the server had held by the end of this length.
	PeakBytes int64 `json:"peak_bytes,omitempty"`
}

// checks says the same for people. Only a missed code with no filler is a failure in itself.
func (d Details) checks() []evidence.Check {
	loads := evidence.Check{Name: "loads", Outcome: evidence.NotApplicable, Detail: "the server was already running"}
	if d.LoadSeconds > 0 {
		loads.Outcome, loads.Detail = evidence.Pass, fmt.Sprintf("in %.2f s", d.LoadSeconds)
	}
	checks := []evidence.Check{loads, d.Code.check("repeats a planted code", evidence.Fail)}
	for _, length := range d.Lengths {
		checks = append(checks, length.check())
	}
	return checks
}

func (r Retrieval) check(name string, missed evidence.Outcome) evidence.Check {
	switch r.Outcome {
	case evidence.Hit:
		return evidence.Check{Name: name, Outcome: evidence.Pass, Detail: "retrieved"}
	case evidence.Truncated:
		return evidence.Check{
			Name: name, Outcome: evidence.Warning, Detail: "inconclusive: the reply ran out of tokens",
		}
	default:
		return evidence.Check{
			Name: name, Outcome: missed, Detail: fmt.Sprintf("not retrieved: said %.60q for %s", r.Got, r.Want),
		}
	}
}

func (l Length) check() evidence.Check {
	name := fmt.Sprintf("context %d", l.Tokens)
	if !l.Accepted {
		return evidence.Check{Name: name, Outcome: evidence.Warning, Detail: "not accepted: " + l.Reason}
	}
	check := l.Retrieval.check(name, evidence.Warning)
	facts := []string{"accepted, " + check.Detail}
	if len(l.PrefillSeconds) > 0 {
		facts = append(facts, fmt.Sprintf("prefill %.3g s, %.0f tokens/s", median(l.PrefillSeconds), l.TokensPerSecond))
	}
	if l.CacheBytes > 0 {
		facts = append(facts, fmt.Sprintf("cache %s for %d tokens", display.Bytes(l.CacheBytes), l.ServedContext))
	}
	if l.PeakBytes > 0 {
		facts = append(facts, "peak host memory "+display.Bytes(l.PeakBytes))
	}
	check.Detail = strings.Join(facts, "; ")
	return check
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
