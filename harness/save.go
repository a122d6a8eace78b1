package harness

import (
	"os"

	"census/harness/evidence"
)

// save writes the artifacts first, so that a result never names a file that is not there.
func (v *visit) save(result *evidence.Result) (err error) {
	page, results := v.recorder.turnPage(), v.census.results()
	result.PhaseSeconds, result.Notices = page.phases, page.notices
	result.Provenance.Effective, result.Provenance.Containers = page.effective, page.containers
	if result.Provenance.Census = Version(); len(page.containers) > 0 {
		result.Provenance.Podman = v.census.podman.version()
	}
	secrets := secretsOf(v.census.Config, v.payload.checkpoint)
	secrets.redact(result)

	defer func() {
		// On a full disk, each try would otherwise leave more behind.
		if _, unsaved := os.Stat(results.ResultPath(result.Key, result.ID)); err != nil && unsaved != nil {
			for _, artifact := range result.Artifacts {
				_ = os.Remove(results.ArtifactPath(result, artifact.Name))
			}
		}
	}()
	for _, file := range page.attachments {
		if file.private {
			file.content = []byte(secrets.text(string(file.content)))
		}
		if err := results.SaveArtifact(result, file.name, file.content, file.private); err != nil {
			return err
		}
	}
	if dumpOf(result) != "" {
		if err := v.census.cache().RememberFiles(result.Subject.Files, v.payload.companions()); err != nil {
			return err
		}
	}
	return results.SaveResult(result)
}
