//go:build !linux

package python

import (
	"errors"
	"os"
)

// sharedMemory is a file that has no name.
func sharedMemory(size int64) (*os.File, error) {
	file, err := os.CreateTemp("", "census-rows")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), file.Truncate(size)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
