package safetensors

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"census/harness/evidence"
	"census/harness/model"
)

// The files that census reads itself.
const (
	ConfigFile    = "config.json"
	IndexFile     = "model.safetensors.index.json"
	TokenizerFile = "tokenizer.json"
	singleFile    = "model.safetensors"
)

// FolderOf also takes one of the weights for the folder that holds it.
func FolderOf(name string) string {
	if model.FormatOf(name) == model.Safetensors {
		return filepath.Dir(name)
	}
	return name
}

// Choose picks, from the names in a folder, the weights and the other files that an engine may read.
// Pickled weights are never among them, since loading those can run code.
func Choose(names []string) (weights, parts []string) {
	for _, name := range slices.Sorted(slices.Values(names)) {
		switch extension := strings.ToLower(path.Ext(name)); {
		case strings.HasPrefix(name, ".") || strings.Contains(name, "/"):
		case extension == string(model.Safetensors):
			weights = append(weights, name)
		case slices.Contains([]string{".json", ".jinja", ".txt", ".model", ".tiktoken", ".py"}, extension):
			parts = append(parts, name)
		}
	}
	// Mistral publishes the same weights twice, the second time under this name.
	others := slices.DeleteFunc(slices.Clone(weights), func(name string) bool {
		return strings.HasPrefix(name, "consolidated")
	})
	if len(others) > 0 {
		weights = others
	}
	return weights, parts
}

// Files lists a checkpoint's weights, and then its other files.
// It leaves out shards that do not exist, for Verify to report.
func Files(checkpoint string) ([]model.File, error) { return FilesFor(checkpoint, ByIndex) }

// FilesFor is Files for an engine that has its own way to choose among the weights in a folder.
func FilesFor(checkpoint string, loader Loader) ([]model.File, error) {
	dir := FolderOf(checkpoint)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, badFolder("%s is not a folder of safetensors", dir).
			Then("name such a folder; for a GGUF file, write `engine: llama.cpp`")
	} else if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		// A link that leads nowhere is kept, so that it is reported.
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err != nil || info.Mode().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	weights, parts := Choose(names)
	switch {
	case !slices.Contains(parts, ConfigFile) && slices.Contains(parts, "adapter_config.json"):
		return nil, badFolder("%s is an adapter", dir).
			Then("merge it into its base model, as PEFT's merge_and_unload does")
	case !slices.Contains(parts, ConfigFile):
		return nil, badFolder("%s has no %s", dir, ConfigFile).
			Then("name the folder that holds the model's config and weights")
	case len(weights) == 0:
		return nil, badFolder("%s has no .safetensors file", dir).
			Then("download the weights, or save them again with save_pretrained")
	}
	index, _ := readLocalPart(filepath.Join(dir, IndexFile)) // Verify reports one that cannot be read
	weights, byIndex := loader(weights, index)
	if !byIndex {
		parts = slices.DeleteFunc(parts, func(name string) bool { return name == IndexFile })
	}
	var files []model.File
	for i, name := range weights {
		files = append(files, model.File{Role: model.ShardRole(i + 1), Path: filepath.Join(dir, name), Name: name})
	}
	if err := checkHeaderLengths(files); err != nil {
		return nil, err
	}
	for _, name := range parts {
		files = append(files, PartFile(name, filepath.Join(dir, name)))
	}
	return files, nil
}

// Loader picks the weights that an engine loads, and says whether it heeds the index. A folder that was saved
// twice may hold two sets, and the one to measure is the one that would be served.
type Loader func(weights []string, index []byte) (loaded []string, byIndex bool)

// ByIndex is vLLM's way: the files that the index names, or without one model.safetensors.
func ByIndex(weights []string, index []byte) ([]string, bool) {
	wanted := map[string]bool{singleFile: index == nil}
	shardOf, _ := parseIndex(index)
	for _, shard := range shardOf {
		wanted[shard] = true
	}
	return orAll(weights, func(name string) bool { return wanted[name] }), true
}

// SingleFirst is transformers' way: model.safetensors, even beside an index.
func SingleFirst(weights []string, index []byte) ([]string, bool) {
	if slices.Contains(weights, singleFile) {
		return []string{singleFile}, false
	}
	return ByIndex(weights, index)
}

// ByName is mlx-lm's way: every file whose name starts with "model". Many MLX uploads keep their source's index.
func ByName(weights []string, _ []byte) ([]string, bool) {
	return orAll(weights, func(name string) bool { return strings.HasPrefix(name, "model") }), false
}

// orAll keeps the names that are wanted, or all if none is, so that Verify has something to report on.
func orAll(names []string, wanted func(string) bool) []string {
	if kept := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !wanted(name) }); len(kept) > 0 {
		return kept
	}
	return names
}

// parseIndex gives the file that each tensor is in.
func parseIndex(content []byte) (map[string]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	err := model.DecodeJSON(content, model.MaxValues, &index)
	return index.WeightMap, err
}

func badFolder(format string, args ...any) *evidence.Problem {
	return evidence.Problemf(evidence.CauseBadInput, format, args...)
}
