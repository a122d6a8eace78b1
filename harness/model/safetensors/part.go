package safetensors

import (
	"errors"
	"io"
	"os"

	"census/harness/evidence"
	"census/harness/model"
)

const (
	// partRole starts the role of each file other than the weights.
	partRole = "model/"
	// maxPartBytes bounds a file that is read whole. The largest tokenizers have 35 MB.
	maxPartBytes = 64 << 20
)

// PartFile is one of a checkpoint's other files as Files would list it, for a caller that has only some of them.
func PartFile(name, path string) model.File {
	return model.File{Role: partRole + name, Path: path, Name: name}
}

// Part reads one of a checkpoint's other files. It is nil for one that the checkpoint does not have.
func Part(files []model.File, name string) ([]byte, error) {
	if found := model.PathOf(files, partRole+name); found != "" {
		return readLocalPart(found)
	}
	return nil, nil
}

func readLocalPart(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, badFolder("%s is not a plain file", path).Then("download it again")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return ReadPart(path, file, info.Size())
}

// ReadPart reads a config, an index or a tokenizer of the given size. The name is for messages.
func ReadPart(name string, source io.Reader, size int64) ([]byte, error) {
	if size > maxPartBytes {
		return nil, pastLimit("%s is past census's limit of %d MiB", name, maxPartBytes>>20)
	}
	content := make([]byte, size)
	_, err := io.ReadFull(source, content)
	return content, err
}

const nextPastLimit = "check where it came from, since real models stay well below that"

func pastLimit(format string, args ...any) error {
	return evidence.Problemf(evidence.CauseBadCheckpoint, format, args...).Then(nextPastLimit)
}

// unreadable is the problem of a file that should be JSON.
func unreadable(name string, err error) error {
	problem := evidence.Problemf(evidence.CauseBadCheckpoint, "its %s cannot be read: %.200s", name, err.Error())
	if errors.As(err, new(model.TooManyValues)) {
		return problem.Then(nextPastLimit)
	}
	return problem.Then("download it again, or save it as JSON in UTF-8 without a byte-order mark")
}
