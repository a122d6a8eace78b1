package evidence

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Digest is the SHA-256 of some content, in lower-case hex.
type Digest string

// Short is enough of the digest for a person to tell two apart.
func (d Digest) Short() string { return string(d[:min(12, len(d))]) }

// Key names a question: a stage, a subject and a protocol. Many results may answer it.
type Key string

// Fields are labelled facts. Identities are kept in this form so that any
// difference between two of them can be named.
type Fields map[string]string

// Fields of a protocol. Stage settings add their own under their YAML names.
const (
	FieldEngine   = "engine"
	FieldImage    = "image"     // digest
	FieldPrograms = "programs"  // in place of the image, under the host runtime; see ProgramsField
	FieldBackend  = "backend"   // the config's gpu
	FieldGPUModel = "gpu_model" // absent without a GPU
	FieldCorpus   = "corpus"    // digest
	FieldDump     = "dump"      // digest of the reference dump that a candidate was scored against
	// FieldCorpusFormat is "chat", or absent for plain text.
	FieldCorpusFormat = "corpus_format"
	// FieldInput is the key of the result that a job built on, where that has no dump.
	FieldInput = "input"
	// FieldHost is the host's name, in a protocol whose numbers are timings.
	FieldHost = "host"
	// FieldPack is among the overrides of a reference that came from a pack, and is that file's digest.
	FieldPack  = "pack"
	KnobPrefix = "knobs." // followed by the knob's name
)

// IsTargetField reports whether a field of a protocol says what measured, as opposed to what was asked.
func IsTargetField(field string) bool {
	return strings.HasPrefix(field, KnobPrefix) ||
		slices.Contains([]string{FieldEngine, FieldImage, FieldPrograms, FieldBackend, FieldGPUModel, "url"}, field)
}

// Change is a field that differs. A side that lacks the field is empty.
type Change struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// String describes the change for people.
func (c Change) String() string {
	return fmt.Sprintf("%s changed from %s to %s%s", c.Field, Brief(c.From), Brief(c.To), c.Parts())
}

// ProgramsField is a digest of a build's parts, followed by each part as name=version.
// A version is a hash, or a package's own.
func ProgramsField(versions Fields) string {
	var parts strings.Builder
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		parts.WriteString(" " + strings.ReplaceAll(name+"="+versions[name], " ", "_"))
	}
	return fmt.Sprintf("sha256:%x%s", sha256.Sum256([]byte(parts.String())), parts.String())
}

// WithoutParts leaves only the digest of a value of FieldPrograms. Any other value stays as it is.
func WithoutParts(value string) string {
	if digest, _, hasParts := strings.Cut(value, " "); hasParts && isDigest(digest) {
		return digest
	}
	return value
}

// Parts names, in brackets after a space, the first few parts that differ between two builds.
// It is empty for other changes.
func (c Change) Parts() string {
	const shown = 4
	if c.Field != FieldPrograms || c.From == "" || c.To == "" {
		return ""
	}
	partsOf := func(value string) Fields {
		parts := Fields{}
		for _, part := range strings.Split(value, " ")[1:] {
			name, version, _ := strings.Cut(part, "=")
			parts[name] = version
		}
		return parts
	}
	var names []string
	for _, change := range partsOf(c.From).Changes(partsOf(c.To)) {
		names = append(names, change.Field)
	}
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("%d more", len(names)-shown))
	}
	return " (" + strings.Join(names, ", ") + ")"
}

func isDigest(value string) bool {
	sum, err := hex.DecodeString(strings.TrimPrefix(value, "sha256:"))
	return err == nil && len(sum) == sha256.Size
}

// Brief is a field's value for people: a digest is cut short, and an absent value has a word.
func Brief(value string) string {
	if digest := WithoutParts(value); isDigest(digest) {
		return Digest(strings.TrimPrefix(digest, "sha256:")).Short()
	}
	return cmp.Or(value, "unset")
}

// Changes lists, by field name, what differs between f and to.
func (f Fields) Changes(to Fields) []Change {
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(f.With(to))) {
		if f[name] != to[name] {
			changes = append(changes, Change{name, f[name], to[name]})
		}
	}
	return changes
}

// With returns a copy of f with more laid over it.
func (f Fields) With(more Fields) Fields {
	merged := make(Fields, len(f)+len(more))
	maps.Copy(merged, f)
	maps.Copy(merged, more)
	return merged
}

// Map returns a copy of f with each value changed.
func (f Fields) Map(change func(value string) string) Fields {
	changed := make(Fields, len(f))
	for name, value := range f {
		changed[name] = change(value)
	}
	return changed
}

// File is one file that the engine read.
type File struct {
	// Role says what the file is to the engine, such as "weights" or "tokenizer/tokenizer.json".
	// It is unique in a subject.
	Role string `json:"role"`
	// Name is the base name, for people. It is no part of the identity.
	Name   string `json:"name"`
	SHA256 Digest `json:"sha256"`
	Bytes  int64  `json:"bytes"`
}

// RoleWeights is the file that a checkpoint's path names. Further shards are "weights.2" and so on.
const RoleWeights = "weights"

// Subject is the thing measured.
type Subject struct {
	Files []File `json:"files,omitempty"`
	// Overrides are the knobs and image that the checkpoint declares for itself, named as in a protocol.
	Overrides Fields `json:"overrides,omitempty"`
}

// Fields is all that identifies the subject.
func (s Subject) Fields() Fields {
	fields := s.Overrides.With(nil)
	for _, file := range s.Files {
		fields["file."+file.Role] = string(file.SHA256)
	}
	return fields
}

// HasOwnTarget reports whether the subject was measured elsewhere than its config's other checkpoints, by design.
func (s Subject) HasOwnTarget() bool {
	return s.Overrides[FieldEngine] != "" || s.Overrides[FieldPack] != ""
}

// WeightBytes is the size of the weights, all shards together.
func (s Subject) WeightBytes() (bytes int64) {
	for _, file := range s.Files {
		if role, _, _ := strings.Cut(file.Role, "."); role == RoleWeights {
			bytes += file.Bytes
		}
	}
	return bytes
}

// KeyOf hashes an identity. Names, paths and host state are left out on purpose:
// renaming a file or upgrading the kernel asks the same question again.
func KeyOf(stage Stage, subject Subject, protocol Fields) Key {
	hash := sha256.New()
	for _, part := range []Fields{{"stage": string(stage)}, subject.Fields(), protocol} {
		for _, name := range slices.Sorted(maps.Keys(part)) {
			hash.Write(fmt.Appendf(nil, "%q=%q\n", name, part[name]))
		}
		hash.Write([]byte{'\n'})
	}
	return Key(hex.EncodeToString(hash.Sum(nil)[:16]))
}
