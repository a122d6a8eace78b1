package pack

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/redact"
)

// Write packs some results of one reference. The same results always give the same bytes.
func Write(out io.Writer, results []*evidence.Result, folder store.Results, cache store.Cache) error {
	manifest, paths := Manifest{Format: Version}, map[evidence.Digest]string{}
	for _, result := range results {
		shared := forSharing(result)
		manifest.Results = append(manifest.Results, shared)
		for _, artifact := range shared.Artifacts {
			paths[artifact.SHA256] = folder.ArtifactPath(result, artifact.Name)
		}
		if result.Scoring != nil && result.Scoring.Dump != "" {
			paths[result.Scoring.Dump] = cache.DumpPath(result.Scoring.Dump)
		}
	}
	content, err := json.MarshalIndent(manifest, "", " ")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	name := manifestName(store.DigestOf(content))
	if err := add(archive, name, int64(len(content)), bytes.NewReader(content)); err != nil {
		return err
	}
	for _, digest := range slices.Sorted(maps.Keys(paths)) {
		if err := addFile(archive, digest, paths[digest]); err != nil {
			return err
		}
	}
	return archive.Close()
}

func add(archive *tar.Writer, name string, size int64, content io.Reader) error {
	// GNU's format puts no extended header before a large member, so a pack starts with its manifest's name.
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, Format: tar.FormatGNU}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

func addFile(archive *tar.Writer, digest evidence.Digest, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return add(archive, string(digest), info.Size(), file)
}

// forSharing copies what was measured and on what, and nothing that tells whose machine it was.
// It lists what to keep, so that a field which evidence gains later stays out until it is added here.
func forSharing(r *evidence.Result) *evidence.Result {
	shared := &evidence.Result{
		Schema:     r.Schema,
		Stage:      r.Stage,
		Checkpoint: r.Checkpoint,
		Corpus:     r.Corpus,
		Status:     r.Status,
		Subject:    evidence.Subject{Files: r.Subject.Files, Overrides: redact.Places(r.Subject.Overrides)},
		Protocol:   redact.Places(r.Protocol),
		Started:    r.Started.Truncate(24 * time.Hour),
		Provenance: evidence.Provenance{Census: r.Provenance.Census, Effective: redact.Places(r.Provenance.Effective)},
		Artifacts: slices.DeleteFunc(slices.Clone(r.Artifacts), func(a evidence.Artifact) bool {
			return !slices.Contains(artifacts, a.Name)
		}),
	}
	CopyMeasured(shared, r)
	return shared
}

// CopyMeasured copies the part of a result that a pack carries from one census to another.
func CopyMeasured(to, from *evidence.Result) {
	to.Metrics = evidence.Metrics{}
	maps.Copy(to.Metrics, from.Metrics)
	to.Model, to.Cases, to.Checks, to.Zeros, to.Replies = from.Model, from.Cases, from.Checks, from.Zeros, from.Replies
	if from.Scoring != nil {
		to.Scoring = new(*from.Scoring)
	}
}
