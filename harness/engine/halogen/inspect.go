package halogen

import (
	"context"
	"encoding/json"

	"census/harness/engine"
	"census/harness/evidence"
)

// Inspection is what halogen says that a .hgn file holds.
type Inspection struct {
	ModelID string `json:"model_id"`
	Version int    `json:"version"`
	Tensors uint64 `json:"n_tensors"`
	// FileBytes is the header's claim.
	FileBytes uint64   `json:"file_bytes"`
	Families  []Family `json:"families"`
	// Raw is the whole object, with its list of tensors and any keys unknown to census.
	Raw json.RawMessage `json:"-"`
}

// Family is the tensors of one class that are stored in one format.
type Family struct {
	Class  string  `json:"class"`
	Format string  `json:"format"`
	Count  uint64  `json:"count"`
	Params uint64  `json:"params"`
	Bytes  uint64  `json:"bytes"`
	BPW    float64 `json:"bpw"`
}

// Inspect runs halogen's own `inspect` on the header of the session's checkpoint. It needs no GPU and no other file.
func Inspect(ctx context.Context, s *engine.Session) (*Inspection, error) {
	stdout, err := runTool(ctx, s, fileSpec(s, "inspect", "--json", "--no-hash"))
	if err != nil {
		return nil, err
	}
	return parseInspection(stdout)
}

func parseInspection(stdout string) (inspection *Inspection, err error) {
	inspection = &Inspection{}
	if inspection.Raw, err = decodeObject("inspect", stdout, inspection); err != nil {
		return nil, err
	}
	if inspection.Version == 0 {
		return nil, badOutput(stdout, "`inspect --json` gave no version")
	}
	return inspection, nil
}

// Model sums up the families.
func (i *Inspection) Model() *evidence.Model {
	model, bytes := &evidence.Model{Architecture: i.ModelID}, 0.0
	for _, family := range i.Families {
		model.Parameters += int64(family.Params)
		bytes += float64(family.Bytes)
	}
	if model.Parameters > 0 {
		model.BitsPerWeight = 8 * bytes / float64(model.Parameters)
	}
	return model
}
