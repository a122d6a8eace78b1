package halogen

import (
	"encoding/json"
	"math"
	"regexp"
	"strings"

	"census/harness/evidence"
)

// badOutput is a result that cannot be trusted.
// The end of the output is shown but, as it may quote the corpus, not stored with the problem.
func badOutput(stdout, format string, args ...any) *evidence.Problem {
	const shownBytes = 1500
	problem := evidence.Problemf(evidence.CauseBadOutput, format, args...).
		Then("the engine's raw output is stored with this result; check that the image is halogen-flash-server")
	problem.Excerpt = strings.ToValidUTF8(strings.TrimSpace(stdout[max(0, len(stdout)-shownBytes):]), "")
	return problem
}

// Python writes numbers that JSON lacks. Strings are matched so that they are left alone.
var stringOrNotFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// decodeObject reads the last object on stdout, where the entrypoint prints notices too, and returns its JSON.
func decodeObject(mode, stdout string, into any) (json.RawMessage, error) {
	start := strings.LastIndex("\n"+stdout, "\n{")
	if start < 0 {
		return nil, badOutput(stdout, "`%s --json` printed no JSON object", mode)
	}
	object := stringOrNotFinite.ReplaceAllStringFunc(stdout[start:], func(token string) string {
		if token[0] == '"' {
			return token
		}
		return "null"
	})
	var raw json.RawMessage
	if json.NewDecoder(strings.NewReader(object)).Decode(&raw) != nil {
		return nil, badOutput(stdout, "`%s --json` printed an object that is cut short or is not JSON", mode)
	}
	if err := json.Unmarshal(raw, into); err != nil {
		return nil, badOutput(stdout, "`%s --json` printed an object of an unknown shape (%v)", mode, err)
	}
	return raw, nil
}

// number tells a key that is absent from one that is null, which is how the engine writes NaN.
type number struct {
	value   float64
	present bool
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *number) UnmarshalJSON(data []byte) error {
	*n = number{math.NaN(), true}
	return json.Unmarshal(data, &n.value)
}

func finite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }
