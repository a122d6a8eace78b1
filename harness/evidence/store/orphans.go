package store

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// storedName captures the ID of a result's file, or of a temporary one, which starts with a dot.
var storedName = regexp.MustCompile(`^\.?(\d{8}T\d{9}Z-[a-z2-7]{6})\.`)

// Orphans lists the artifacts and temporary files that have no result beside them. That includes those
// of a save or a copy that is under way. A result that was renamed, say to .json.bak, still has its files.
func (r Results) Orphans() (paths []string) {
	keys, _ := os.ReadDir(r.measurementsDir()) // what cannot be listed is no orphan
	for _, key := range keys {
		dir := filepath.Join(r.measurementsDir(), key.Name())
		entries, err := os.ReadDir(dir)
		if err != nil {
			continue
		}
		saved := map[string]bool{}
		for _, entry := range entries {
			if parts := storedName.FindStringSubmatch(entry.Name()); parts != nil &&
				strings.HasPrefix(entry.Name(), parts[1]+".json") {
				saved[parts[1]] = true
			}
		}
		for _, entry := range entries {
			if parts := storedName.FindStringSubmatch(entry.Name()); parts != nil && !saved[parts[1]] {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}
