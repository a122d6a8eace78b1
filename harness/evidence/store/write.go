package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Modes of stored files.
const (
	Public  fs.FileMode = 0o644
	Private fs.FileMode = 0o600
)

// WriteFile puts content at path so that a crash leaves all of it or none. Every durable write goes through here.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	return WriteStream(path, mode, func(file io.Writer) error {
		_, err := file.Write(content)
		return err
	})
}

// WriteStream is WriteFile for content that is too large to hold.
func WriteStream(path string, mode fs.FileMode, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := makeDir(dir); err != nil {
		return err
	}
	if err := replace(path, mode, write); err != nil {
		if temporary, ok := errors.AsType[*fs.PathError](err); ok {
			err = temporary.Err // its path is of a file that is gone
		}
		return fmt.Errorf("write %s: %w", path, err)
	}
	return syncPath(dir)
}

func replace(path string, mode fs.FileMode, write func(io.Writer) error) error {
	file, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(mode), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // which does nothing once the file is in place
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// makeDir also syncs each new folder into its parent.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncPath(parent)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
