package comparison

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"census/harness/evidence"
)

// Fit answers which of a table's checkpoints to serve from so much memory.
type Fit struct {
	Bytes int64 `json:"bytes"`
	// Choice is the closest candidate that passed and fits.
	Choice *Need `json:"choice"`
	// Smallest is set where there is no choice, and is the candidate that passed and needs least.
	Smallest *Need `json:"smallest,omitempty"`
	// Reference is set if the reference fits and did not fail.
	Reference *Need `json:"reference,omitempty"`
}

// Need is the memory that a row takes to serve.
type Need struct {
	Row        *Row   `json:"-"`
	Checkpoint string `json:"checkpoint"`
	Bytes      int64  `json:"bytes"`
	// Estimated is false for a figure of stage speed. Like names the measured row that an estimate follows, if any.
	Estimated bool   `json:"estimated"`
	Like      string `json:"like,omitempty"`
	// Context is the context in tokens that the figure holds for, or zero if that is unknown.
	Context int `json:"context,omitempty"`
}

// allowance is the share of its weights that is added for a checkpoint's cache and buffers where nothing was measured.
const allowance = 0.2

// FitInto gives each table its Fit.
func (c *Comparison) FitInto(bytes int64) {
	for _, t := range c.Tables {
		t.Fit = &Fit{Bytes: bytes}
		for _, row := range t.Rows {
			need := t.needOf(row)
			switch {
			case need == nil || row.Role == Floor || c.failsAnywhere(row):
			case row.Role == Reference:
				if need.Bytes <= bytes {
					t.Fit.Reference = need
				}
			case row.Verdict != evidence.VerdictPass && row.Verdict != evidence.VerdictProvisional:
			case need.Bytes <= bytes:
				if t.Fit.Choice == nil || distance(row) < distance(t.Fit.Choice.Row) {
					t.Fit.Choice = need
				}
			case t.Fit.Smallest == nil || need.Bytes < t.Fit.Smallest.Bytes:
				t.Fit.Smallest = need
			}
		}
		if t.Fit.Choice != nil {
			t.Fit.Smallest = nil
		}
	}
}

func distance(row *Row) float64 {
	if kl, scored := row.Metrics[evidence.KLMean]; scored {
		return kl
	}
	return math.Inf(1)
}

// failsAnywhere also looks at the checkpoint's rows for other corpora under the same protocol.
func (c *Comparison) failsAnywhere(row *Row) bool {
	home := c.Tables[slices.IndexFunc(c.Tables, func(t *Table) bool { return slices.Contains(t.Rows, row) })]
	return slices.ContainsFunc(c.Tables, func(t *Table) bool {
		return maps.Equal(t.Protocol, home.Protocol) && slices.ContainsFunc(t.Rows, func(other *Row) bool {
			same := row.sameCheckpoint(other) && row.Weights() == other.Weights() &&
				maps.Equal(row.Varied, other.Varied)
			return same && (other.Verdict == evidence.VerdictFail || other.Verdict == evidence.VerdictError)
		})
	})
}

// needOf is nil for a row of which not even the size is known.
func (t *Table) needOf(row *Row) *Need {
	if need := measuredNeed(row); need != nil || row.Bytes == 0 {
		return need
	}
	need := &Need{Row: row, Checkpoint: row.Label, Estimated: true}
	// Beyond its weights, a file needs about what another with the same knobs did. The most is the safest guess.
	for _, other := range t.Rows {
		like := measuredNeed(other)
		if like == nil || other.Bytes == 0 || like.Bytes < other.Bytes ||
			!maps.Equal(other.Subject.Overrides, row.Subject.Overrides) {
			continue
		}
		if bytes := row.Bytes + like.Bytes - other.Bytes; bytes > need.Bytes {
			need.Bytes, need.Like, need.Context = bytes, other.Label, like.Context
		}
	}
	need.Bytes = cmp.Or(need.Bytes, int64((1+allowance)*float64(row.Bytes)))
	return need
}

func measuredNeed(row *Row) *Need {
	peak, measured := row.Speed(evidence.PeakBytes)
	if !measured {
		return nil
	}
	context, _ := row.Speed(evidence.ServedContext)
	return &Need{Row: row, Checkpoint: row.Label, Bytes: int64(peak), Context: int(context)}
}
