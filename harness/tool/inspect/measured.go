package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/store"
)

// Measurement is the newest complete result of one question that was asked of a model.
type Measurement struct {
	ID      string           `json:"id"`
	Stage   evidence.Stage   `json:"stage"`
	Corpus  string           `json:"corpus,omitempty"`
	Status  evidence.Status  `json:"status"`
	Started time.Time        `json:"started"`
	Metrics evidence.Metrics `json:"metrics"`
	// Protocol includes what the checkpoint overrode.
	Protocol evidence.Fields `json:"protocol"`
}

// addMeasurements goes by hash, so a file that was renamed keeps its results and one that was replaced does not.
func (r *Report) addMeasurements(folder store.Results) {
	if folder == "" {
		return
	}
	results, unreadable := folder.AllBriefs()
	for _, err := range unreadable {
		r.Notices = append(r.Notices, fmt.Sprint("left out: ", err))
	}
	for _, model := range r.Models {
		if model.err == nil {
			model.addMeasurements(results)
		}
	}
}

func (m *Model) addMeasurements(oldestFirst []*evidence.Result) {
	seen, namesake := map[evidence.Key]bool{}, false
	for _, result := range slices.Backward(oldestFirst) {
		holds := func(same func(ours File, theirs evidence.File) bool) bool {
			return !slices.ContainsFunc(m.Files, func(ours File) bool {
				return !slices.ContainsFunc(result.Subject.Files, func(theirs evidence.File) bool {
					return same(ours, theirs)
				})
			})
		}
		switch {
		case seen[result.Key] || result.Partial || result.Status == evidence.Error ||
			result.Stage == evidence.StageSettings:
		case holds(func(ours File, theirs evidence.File) bool { return ours.SHA256 == string(theirs.SHA256) }):
			seen[result.Key] = true
			m.Measured = append(m.Measured, Measurement{
				result.ID, result.Stage, result.Corpus, result.Status, result.Started, result.Metrics,
				result.Protocol.With(result.Subject.Overrides),
			})
		case holds(func(ours File, theirs evidence.File) bool {
			return ours.SHA256 == "" && ours.Name == theirs.Name && ours.Bytes == theirs.Bytes
		}):
			namesake = true
		}
	}
	slices.SortStableFunc(m.Measured, func(a, b Measurement) int { return cmp.Compare(a.Stage, b.Stage) })
	if namesake {
		m.Notes = append(m.Notes,
			"there are results for a file of this name and size, but this one has not been hashed; "+
				"`census run verify` does that")
	}
}
