package store

import (
	"os"

	"census/harness/evidence"
)

// CopyFrom copies, byte for byte, the results of another folder that this one lacks. It copies no run's record.
// A damaged result is left out, and is measured again as it would be there.
func (r Results) CopyFrom(other Results) (copied int, _ error) {
	results, _ := other.AllResults()
	for _, result := range results {
		if _, err := os.Stat(r.ResultPath(result.Key, result.ID)); err == nil || other.CheckArtifacts(result) != nil {
			continue
		}
		if err := r.copyResult(other, result); err != nil {
			return copied, err
		}
		copied++
	}
	return copied, nil
}

func (r Results) copyResult(other Results, result *evidence.Result) error {
	for _, artifact := range result.Artifacts {
		content, err := other.ReadArtifact(result, artifact.Name)
		if err != nil {
			continue // a private one may have been pruned
		}
		if err := WriteFile(r.ArtifactPath(result, artifact.Name), content, modeOf(artifact.Private)); err != nil {
			return err
		}
	}
	content, err := os.ReadFile(other.ResultPath(result.Key, result.ID))
	if err != nil {
		return err
	}
	return WriteFile(r.ResultPath(result.Key, result.ID), content, Public)
}
