package store

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"census/harness/evidence"
)

// Results is a results folder:
//
//	measurements/<key>/<id>.json        a result
//	measurements/<key>/<id>.<artifact>  its artifacts, written first
//	runs/<id>.json                      a run's record, written last
type Results string

// DigestOf hashes content.
func DigestOf(content []byte) evidence.Digest {
	sum := sha256.Sum256(content)
	return evidence.Digest(hex.EncodeToString(sum[:]))
}

func (r Results) measurementsDir() string { return filepath.Join(string(r), "measurements") }
func (r Results) runsDir() string         { return filepath.Join(string(r), "runs") }

func (r Results) keyDir(key evidence.Key) string {
	return filepath.Join(r.measurementsDir(), string(key))
}

// ResultPath is where a result's JSON lies.
func (r Results) ResultPath(key evidence.Key, id string) string {
	return filepath.Join(r.keyDir(key), id+".json")
}

// ArtifactPath is where one of a result's artifacts lies.
func (r Results) ArtifactPath(result *evidence.Result, name string) string {
	return filepath.Join(r.keyDir(result.Key), result.ID+"."+name)
}

// RunPath is where a run's record lies.
func (r Results) RunPath(id string) string { return filepath.Join(r.runsDir(), id+".json") }

// SaveArtifact stores a file and lists it in the result, which must be saved afterwards.
func (r Results) SaveArtifact(result *evidence.Result, name string, content []byte, private bool) error {
	if err := WriteFile(r.ArtifactPath(result, name), content, modeOf(private)); err != nil {
		return err
	}
	result.Artifacts = append(result.Artifacts,
		evidence.Artifact{Name: name, SHA256: DigestOf(content), Bytes: int64(len(content)), Private: private})
	return nil
}

func modeOf(private bool) fs.FileMode {
	if private {
		return Private
	}
	return Public
}

// ReadArtifact returns an artifact only if it is what the result says it is.
// The error wraps fs.ErrNotExist where the result has no such artifact, or the file is gone.
func (r Results) ReadArtifact(result *evidence.Result, name string) ([]byte, error) {
	path := r.ArtifactPath(result, name)
	for _, artifact := range result.Artifacts {
		if artifact.Name != name {
			continue
		}
		content, err := os.ReadFile(path)
		if err == nil && DigestOf(content) != artifact.SHA256 {
			return nil, damaged(path, "its SHA-256 is not the one in its result")
		}
		return content, err
	}
	return nil, fmt.Errorf("%s: %w", path, os.ErrNotExist)
}

// SaveResult stores a result.
func (r Results) SaveResult(result *evidence.Result) error {
	return writeSealed(r.ResultPath(result.Key, result.ID), result, &result.Seal)
}

// SaveRun stores a run's record.
func (r Results) SaveRun(run *evidence.Run) error {
	return writeSealed(r.RunPath(run.ID), run, &run.Seal)
}

// writeSealed sets the field of value that seal points to, and writes the value.
func writeSealed(path string, value any, seal *evidence.Digest) error {
	content, err := json.Marshal(value)
	if err == nil {
		*seal, err = sealOf(content)
	}
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	return writeJSON(path, value)
}

func writeJSON(path string, value any) error {
	content, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	return WriteFile(path, append(content, '\n'), Public)
}

// CheckArtifacts fails if one of a result's records is gone or changed. Private artifacts may be pruned freely.
func (r Results) CheckArtifacts(result *evidence.Result) error {
	for _, artifact := range result.Artifacts {
		if artifact.Private {
			continue
		}
		if _, err := r.ReadArtifact(result, artifact.Name); err != nil {
			return fmt.Errorf("its %s is missing or damaged", artifact.Name)
		}
	}
	return nil
}

// Check fails if results could not be stored, which is better known before the first job than after it.
func (r Results) Check() error {
	err := makeDir(r.runsDir())
	if err == nil {
		err = unix.Access(r.runsDir(), unix.W_OK)
	}
	if err != nil {
		return fmt.Errorf(
			"cannot write to the results folder %s: %w; give this user access, or name another with `results`", r, err)
	}
	return nil
}
