// Package pack reads and writes packs: a reference's results and dumps as one file, which anyone can
// score candidates against without its weights. docs/pack.md has the layout.
package pack

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
)

// Version is the format of a pack. Every later release must open the packs of this one.
const Version = 1

// Limits on a pack, each far above a real one.
const (
	maxManifestBytes = 16 << 20
	maxArtifactBytes = 256 << 20
	maxResults       = 256
)

// Stages are those whose results hold on any machine, and can therefore be packed.
var Stages = append([]evidence.Stage{evidence.StageVerify, evidence.StageSettings, evidence.StageRef},
	RetrievalStages...)

// RetrievalStages are those of them that a pack may do without.
var RetrievalStages = []evidence.Stage{evidence.StageNiah, "replies"}

// artifacts are all that a pack may hold beside dumps. None of them quotes the corpus or names a path.
var artifacts = []string{evidence.ArtifactPositions, evidence.ArtifactSettings}

// Manifest is the first member of a pack. The others are named by their digests.
type Manifest struct {
	Format  int                `json:"format"`
	Results []*evidence.Result `json:"results"`

	// Digest is that of the manifest's own bytes.
	Digest evidence.Digest `json:"-"`
}

// Files are the reference's own.
func (m *Manifest) Files() []evidence.File { return m.Results[0].Subject.Files }

// Find gives the result of a stage, on a corpus if the stage reads one, or nil.
func (m *Manifest) Find(stage evidence.Stage, corpus evidence.Digest) *evidence.Result {
	for _, result := range m.Results {
		if result.Stage == stage && result.Protocol[evidence.FieldCorpus] == string(corpus) {
			return result
		}
	}
	return nil
}

// Of lists the results of a stage.
func (m *Manifest) Of(stage evidence.Stage) []*evidence.Result {
	return slices.DeleteFunc(slices.Clone(m.Results), func(result *evidence.Result) bool {
		return result.Stage != stage
	})
}

// members gives the size of each member that a result needs.
func members(result *evidence.Result) map[evidence.Digest]int64 {
	sizes := map[evidence.Digest]int64{}
	for _, artifact := range result.Artifacts {
		sizes[artifact.SHA256] = artifact.Bytes
	}
	if result.Scoring != nil && result.Scoring.Dump != "" {
		sizes[result.Scoring.Dump] = result.Scoring.DumpBytes
	}
	return sizes
}

// ErrDamaged is in the error for a file that is not a whole pack.
var ErrDamaged = errors.New("damaged")

type damage struct{ *evidence.Problem }

func (d damage) Unwrap() []error { return []error{d.Problem, ErrDamaged} }

func damaged(name, format string, args ...any) error {
	problem := evidence.Problemf(evidence.CauseBadInput, "the pack %s is damaged: %.200s",
		name, fmt.Sprintf(format, args...))
	return damage{problem.Then("download it again")}
}

// ReadManifest reads no more of a pack than its manifest. The name is for messages.
func ReadManifest(name string, source io.Reader, size int64) (*Manifest, error) {
	return readManifest(name, tar.NewReader(source), size)
}

func readManifest(name string, archive *tar.Reader, size int64) (*Manifest, error) {
	header, err := archive.Next()
	if err != nil && !isOfTheFile(err) {
		return nil, err
	}
	if err != nil || !strings.HasPrefix(header.Name, model.PackStart) {
		return nil, damaged(name, "it does not start as a pack does")
	}
	if header.Size > maxManifestBytes {
		return nil, damaged(name, "its manifest is past the limit of %d MiB", maxManifestBytes>>20)
	}
	content, err := io.ReadAll(archive)
	if err != nil && !isOfTheFile(err) {
		return nil, err
	}
	m := &Manifest{Digest: store.DigestOf(content)}
	if header.Name != manifestName(m.Digest) {
		return nil, damaged(name, "its manifest is not the one that was written")
	}
	// The results are counted before they are decoded, which takes far more memory.
	var outline struct {
		Format  int
		Results []struct{}
	}
	err = json.Unmarshal(content, &outline)
	if outline.Format > Version {
		return nil, evidence.Problemf(evidence.CauseUnsupported,
			"the pack %s is of format %d, and this census reads up to %d", name, outline.Format, Version).
			Then("upgrade census")
	}
	if len(outline.Results) > maxResults {
		return nil, damaged(name, "it is past the limit of %d results", maxResults)
	}
	if err != nil || outline.Format < 1 {
		return nil, damaged(name, "its manifest cannot be read")
	}
	if err := model.DecodeJSON(content, model.MaxValues, m); err != nil {
		return nil, damaged(name, "its manifest cannot be read: %v", err)
	}
	if fault := m.fault(size); fault != "" {
		return nil, damaged(name, "%s", fault)
	}
	return m, nil
}

func manifestName(digest evidence.Digest) string { return model.PackStart + string(digest) + ".json" }

// isOfTheFile tells a bad archive from a failure to read one.
func isOfTheFile(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, tar.ErrHeader) ||
		errors.Is(err, tar.ErrFieldTooLong) || errors.Is(err, tar.ErrInsecurePath)
}

// fault says why the manifest cannot be that of a pack of this size, or is empty.
func (m *Manifest) fault(size int64) string {
	sizes := map[evidence.Digest]int64{}
	for _, result := range m.Results {
		switch {
		case result == nil || !slices.Contains(Stages, result.Stage) || result.Status != evidence.OK || result.Partial:
			return "it holds a result that no pack has"
		case len(result.Subject.Files) == 0 || !slices.Equal(result.Subject.Files, m.Files()):
			return "its results are not all of one checkpoint"
		case result.Stage == evidence.StageRef &&
			(result.Scoring == nil || result.Scoring.Dump == "" || result.Corpus == ""):
			return "it holds a reference pass without its dump"
		}
		for i, artifact := range result.Artifacts {
			if !slices.Contains(artifacts, artifact.Name) || i >= len(artifacts) {
				return "it lists an artifact that no pack has"
			}
			if artifact.Bytes > maxArtifactBytes {
				return fmt.Sprintf("its %s is past the limit of %d MiB", artifact.Name, maxArtifactBytes>>20)
			}
		}
		maps.Copy(sizes, members(result))
	}
	for _, bytes := range sizes {
		size -= bytes
		if bytes < 0 || size < 0 {
			return "it is cut short"
		}
	}
	if len(m.Of(evidence.StageRef)) == 0 {
		return "it holds no reference pass"
	}
	return ""
}

// Extract gives each member that a result needs to take, which must read it to its end.
// It fails for one that is not whole.
func (m *Manifest) Extract(
	name string,
	source io.Reader,
	size int64,
	result *evidence.Result,
	take func(evidence.Digest, io.Reader) error,
) error {
	archive := tar.NewReader(source)
	now, err := readManifest(name, archive, size)
	if err != nil {
		return err
	}
	if now.Digest != m.Digest {
		return evidence.Problemf(evidence.CauseFileChanged, "the pack %s changed while census was using it", name).
			Then("run again")
	}
	for wanted := members(result); len(wanted) > 0; {
		header, err := archive.Next()
		if isOfTheFile(err) {
			return damaged(name, "a part of it is missing")
		} else if err != nil {
			return err
		}
		digest := evidence.Digest(header.Name)
		if bytes, needed := wanted[digest]; !needed || header.Size != bytes {
			continue
		}
		hash := sha256.New()
		if err := take(digest, io.TeeReader(archive, hash)); err != nil && !isOfTheFile(err) {
			return err
		}
		if hex.EncodeToString(hash.Sum(nil)) != string(digest) {
			return damaged(name, "a part of it is not what was written")
		}
		delete(wanted, digest)
	}
	return nil
}
