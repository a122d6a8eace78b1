package openai

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/runtime"
)

const (
	// folderRole starts the role of each file of a checkpoint that is a folder.
	folderRole = "model/"
	maxFiles   = 1000
)

// Files implements engine.Engine. A checkpoint is a file, a GGUF's shards, or a folder such as one of safetensors.
func (e *Engine) Files(checkpoint config.Checkpoint) ([]model.File, error) {
	if checkpoint.Path == "" {
		return nil, nil
	}
	return listFiles(string(checkpoint.Path))
}

func listFiles(source string) ([]model.File, error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return listFolder(source)
	}
	return gguf.ShardFiles(source), nil
}

// listFolder leaves out hidden files, such as git's and the Hub client's.
func listFolder(dir string) (files []model.File, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
			return nil
		case len(files) == maxFiles:
			return badFolder("%s holds over %d files", dir, maxFiles)
		}
		file := model.File{Role: folderRole + name, Path: filepath.Join(dir, name)}
		info, err := os.Stat(file.Path)
		if err == nil && !info.Mode().IsRegular() {
			return badFolder("%s is neither a file nor a link to one", file.Path)
		}
		files = append(files, file)
		return err
	})
	if err == nil && len(files) == 0 {
		err = badFolder("%s is empty", dir)
	}
	return files, err
}

func badFolder(format string, args ...any) error {
	return evidence.Problemf(evidence.CauseBadInput, format, args...).
		Then("name a folder that holds one checkpoint and no more")
}

// mount shows a server the files that are hashed and no others, under the names that they had before
// symlinks were resolved. It returns the path to serve.
func mount(source string, files []model.File, dir string) (mounts []runtime.Mount, target string) {
	shards := gguf.Shards(source)
	for i, file := range files {
		name, inFolder := strings.CutPrefix(file.Role, folderRole)
		target = dir
		if !inFolder {
			name, target = filepath.Base(shards[i]), path.Join(dir, filepath.Base(shards[0]))
		}
		mounts = append(mounts, runtime.Mount{Source: file.Path, Target: path.Join(dir, name)})
	}
	return mounts, target
}
