// Package model holds what is true of a checkpoint whatever the format of its files.
// Each format has a package of its own below this one, which reads, verifies and compares it.
package model

import (
	"fmt"
	"slices"
	"strings"

	"census/harness/evidence"
)

// File is a file on this host, with its evidence.File role.
type File struct {
	Role, Path string
	// Name is set for a file that an engine finds by its name within a folder, since a resolved symlink has lost that.
	Name string
}

// ShardRole is the role of a model's nth file of weights, counting from 1.
func ShardRole(number int) string {
	if number == 1 {
		return evidence.RoleWeights
	}
	return fmt.Sprintf("%s.%d", evidence.RoleWeights, number)
}

// Shards keeps the files that hold weights.
func Shards(files []File) []File {
	return slices.DeleteFunc(slices.Clone(files), func(file File) bool {
		return !strings.HasPrefix(file.Role, evidence.RoleWeights)
	})
}

// PathOf is the path of the file with the given role, or "".
func PathOf(files []File, role string) string {
	for _, file := range files {
		if file.Role == role {
			return file.Path
		}
	}
	return ""
}

// Verification is a verifier's findings.
type Verification struct {
	Checks []evidence.Check
	Model  *evidence.Model
	Zeros  []evidence.Zeros
}

// Settings are all that a comparison needs of a checkpoint, in its format's own encoding.
type Settings struct {
	Content []byte
	// Vocabulary is the number of tokens, or zero if that is unknown.
	Vocabulary int
}

// WeighContext says how much it matters that a candidate has another context length than the reference.
func WeighContext(reference, candidate int64) (severity evidence.Severity, effect string) {
	if candidate > reference {
		return evidence.Notable, "lengthens the context"
	}
	return evidence.Breaking, "shortens the context"
}
