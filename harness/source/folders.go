package source

import (
	"os"
	"path"
	"slices"
	"strings"

	"census/harness/model/safetensors"
	"census/harness/source/hub"
)

// holdsSafetensors reports whether the names in a folder are those of a model.
func holdsSafetensors(names []string) bool {
	weights, parts := safetensors.Choose(names)
	return len(weights) > 0 && slices.Contains(parts, safetensors.ConfigFile)
}

// IsSafetensors reports whether a local folder is a model of safetensors.
func IsSafetensors(dir string) bool {
	entries, _ := os.ReadDir(dir) // anything else is no such folder
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return holdsSafetensors(names)
}

// NamesIn lists what lies below a folder of a repository, by its path from there.
func NamesIn(snapshot *hub.Snapshot, folder string) (names []string) {
	for _, file := range filesIn(snapshot, folder) {
		names = append(names, strings.TrimPrefix(file.Path, folder+"/"))
	}
	return names
}

// hubFolder is the folder that a path in a repository is or, for one of the weights, lies in.
func hubFolder(name string) string {
	if folder := safetensors.FolderOf(name); folder != "." {
		return folder
	}
	return ""
}

func hubSafetensors(snapshot *hub.Snapshot, folder string) Model {
	found := Model{Path: snapshot.At(folder).String(), Safetensors: true}
	if folder == "" {
		found.Name = path.Base(snapshot.Address.Repo)
	}
	return found
}

// safetensorsFiles leaves out what such repositories also hold, such as the same weights in other formats.
func safetensorsFiles(snapshot *hub.Snapshot, folder string) ([]hub.File, error) {
	weights, parts := safetensors.Choose(NamesIn(snapshot, folder))
	names := append(weights, parts...)
	for i, name := range names {
		names[i] = path.Join(folder, name)
	}
	return snapshot.Find(names...)
}
