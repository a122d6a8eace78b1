package run

import (
	"os"

	"census/harness/evidence"
	"census/harness/stage"
)

// save writes the artifacts first, so that a result never names a file that is not there.
func (w *worker) save(target *stage.Target, result *evidence.Result) (err error) {
	page, results := w.recorder.turnPage(), w.plan.results()
	result.PhaseSeconds, result.Notices = page.phases, page.notices
	result.Provenance.Effective, result.Provenance.Containers = page.effective, page.containers
	result.Provenance.Census = Version()
	if len(page.containers) > 0 {
		result.Provenance.Podman = target.Runtime.Version()
	}
	secrets := w.plan.Config.SecretsFor(w.files.checkpoint)
	secrets.Result(result)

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
			file.content = []byte(secrets.Text(string(file.content)))
		}
		if err := results.SaveArtifact(result, file.name, file.content, file.private); err != nil {
			return err
		}
	}
	if dumpOf(result) != "" && len(result.Subject.Files) > 0 && result.Subject.Overrides[evidence.FieldPack] == "" {
		if err := w.plan.cache().RememberFiles(result.Subject.Files, w.files.companions()); err != nil {
			return err
		}
	}
	return results.SaveResult(result)
}
