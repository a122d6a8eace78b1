package api

import (
	"context"
	"encoding/json"
	"slices"

	"gonum.org/v1/gonum/floats"

	"census/harness/evidence"
	"census/harness/model/gguf"
	"census/harness/stage"
)

// triples are an anchor, the same thing in other words, and something else.
var triples = [][3]string{
	{
		"The doctor told him to rest for a week.", "His physician advised seven days in bed.",
		"The bridge is made of steel cables.",
	},
	{
		"Prices in the shops keep going up.", "Groceries become more expensive every month.",
		"An owl hunts silently at night.",
	},
	{
		"The puppy chased a ball across the lawn.", "A young dog ran after its toy on the grass.",
		"Parliament passed the budget on Tuesday.",
	},
	{
		"Heavy rain flooded the streets.", "A downpour left the roads under water.",
		"She plays the violin in an orchestra.",
	},
	{"My laptop will not start.", "I cannot get this computer to boot.", "Fresh basil goes well with tomatoes."},
}

func (s *suite) paraphrases(ctx context.Context) finding {
	const (
		leastNearer   = 4
		toyParameters = 1_000_000
	)
	var e embedded
	var vectors [][]float64
	var margins []float64
	nearer := 0
	for _, triple := range triples {
		for _, text := range triple { // one at a time, so that a fault in batching cannot pass for drift
			e = s.embed(ctx, embeddingsPath, text)
			if e.vectors == nil {
				return e.unusable().softened()
			}
			vectors = append(vectors, e.vectors[0])
		}
		three := vectors[len(vectors)-3:]
		margin := cosine(three[0], three[1]) - cosine(three[0], three[2])
		margins = append(margins, margin)
		if margin > 0 {
			nearer++
		}
	}
	s.vectors = vectors
	outcome := evidence.Pass
	if nearer < leastNearer {
		outcome = evidence.Warning
	}
	if s.header != nil && !s.header.Metadata[gguf.KeySplitCount].Exists() {
		if totals, _ := gguf.Sum(s.header); totals.Parameters < toyParameters {
			return e.skip("a toy model; margins %.3f", margins)
		}
	}
	return e.find(outcome, "nearer in %d of %d; margins %.3f", nearer, len(triples), margins)
}

// artifactEmbeddings holds the vectors of the triples, which are census's own texts.
const artifactEmbeddings = "embeddings.json"

// Drift is a candidate's Details: how far its embeddings lie from the reference's, as 1 − cosine.
type Drift struct {
	// Reference is the ID of the result that holds the reference's vectors.
	Reference string  `json:"reference"`
	Texts     int     `json:"texts"`
	Mean      float64 `json:"cosine_drift"`
	Max       float64 `json:"cosine_drift_max"`
}

func recordDrift(m *stage.Measurement, vectors [][]float64) error {
	if vectors == nil {
		return nil
	}
	if err := m.AttachJSON(artifactEmbeddings, vectors, false); err != nil {
		return err
	}
	if m.Input == nil || !slices.ContainsFunc(m.Input.Artifacts, func(a evidence.Artifact) bool {
		return a.Name == artifactEmbeddings
	}) {
		return nil
	}
	content, err := m.ReadInput(artifactEmbeddings)
	if err != nil {
		return err
	}
	var reference [][]float64
	if err := json.Unmarshal(content, &reference); err != nil {
		return err
	}
	if !slices.EqualFunc(reference, vectors, func(a, b []float64) bool { return len(a) == len(b) }) {
		m.Noticef("no cosine drift: the reference's embeddings have another width")
		return nil
	}
	drifts := make([]float64, len(vectors))
	for i := range drifts {
		drifts[i] = max(0, 1-cosine(reference[i], vectors[i]))
	}
	drift := Drift{m.Input.ID, len(drifts), floats.Sum(drifts) / float64(len(drifts)), slices.Max(drifts)}
	m.Result.Metrics[evidence.CosineDrift] = drift.Mean
	m.Result.Details, err = json.Marshal(drift)
	return err
}
