package store

import (
	"path/filepath"
	"slices"
	"strings"

	"census/harness/evidence"
)

// Baseline points at the result that a series is held to. It lies in baselines/<series>/.
type Baseline struct {
	Schema int          `json:"schema"`
	Key    evidence.Key `json:"key"`
	Result string       `json:"result"`
}

// acceptedSuffix ends the name of a baseline that the user chose.
const acceptedSuffix = "-accepted"

func (r Results) baselineDir(series evidence.Key) string {
	return filepath.Join(string(r), "baselines", filepath.Base(string(series)))
}

// StartSeries makes a result the first of its series.
func (r Results) StartSeries(series, key evidence.Key, result string) error {
	return writeJSON(filepath.Join(r.baselineDir(series), result+".json"), Baseline{evidence.Version, key, result})
}

// AcceptBaseline holds a series to a result from now on. id is a new ID.
func (r Results) AcceptBaseline(series, key evidence.Key, result, id string) error {
	return writeJSON(filepath.Join(r.baselineDir(series), id+acceptedSuffix+".json"),
		Baseline{evidence.Version, key, result})
}

// Baseline is the one accepted last or, failing that, the series' first result, so
// that merged folders agree on it. It is nil for a new series.
func (r Results) Baseline(series evidence.Key) (*Baseline, error) {
	names, err := listIDs(r.baselineDir(series))
	if len(names) == 0 {
		return nil, err
	}
	name := slices.Min(names) // a start with a wrong date must not displace the one in use
	for _, later := range slices.Backward(names) {
		if strings.HasSuffix(later, acceptedSuffix) {
			name = later
			break
		}
	}
	baseline := new(Baseline)
	return baseline, readJSON(filepath.Join(r.baselineDir(series), name+".json"), baseline, &baseline.Schema, nil)
}
