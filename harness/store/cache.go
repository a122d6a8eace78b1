package store

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"census/harness/evidence"
)

// Cache is the private folder. Anything in it can be deleted at the cost of time:
//
//	dumps/<sha256>            reference dumps, from which their corpus can be rebuilt
//	hashes/<device>-<inode>   the SHA-256 of files already read
//	subjects/<sha256>         the files that went with a reference's weights
//	scratch/<run>/            the working files of a running census
type Cache string

const privateDir fs.FileMode = 0o700

// Dir returns a folder of the cache, and makes it if need be.
func (c Cache) Dir(name string) (string, error) {
	dir := filepath.Join(string(c), name)
	// A folder that the user filled with other things keeps its mode; census's own inside it are still private.
	if entries, err := os.ReadDir(string(c)); err == nil && len(entries) == 0 {
		_ = os.Chmod(string(c), privateDir)
	}
	return dir, os.MkdirAll(dir, privateDir)
}

func (c Cache) remember(dir, name string, value any) error {
	dir, err := c.Dir(dir)
	if err != nil {
		return err
	}
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return WriteFile(filepath.Join(dir, name), content, Private)
}

// recall counts a damaged entry as a missing one.
func (c Cache) recall(dir, name string, into any) bool {
	content, err := os.ReadFile(filepath.Join(string(c), dir, name))
	return errors.Join(err, json.Unmarshal(content, into)) == nil
}

// RememberFiles notes which files made up a checkpoint, so that its results can be found after it is deleted.
func (c Cache) RememberFiles(files []evidence.File) error {
	return c.remember("subjects", string(files[0].SHA256), files)
}

// KnownFiles recalls what RememberFiles noted, by the digest of the weights.
func (c Cache) KnownFiles(weights evidence.Digest) (files []evidence.File, known bool) {
	known = c.recall("subjects", string(weights), &files)
	return files, known
}
