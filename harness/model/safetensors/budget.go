package safetensors

import (
	"encoding/binary"
	"os"
	"sync/atomic"

	"census/harness/model"
)

// maxFolderHeaderBytes bounds the headers of a folder together. A quantised model of a trillion weights has 40 MB.
const maxFolderHeaderBytes = 2 * MaxHeaderBytes

// HeaderBudget holds the files of one folder to maxFolderHeaderBytes. It is safe for concurrent use.
type HeaderBudget struct{ spent atomic.Int64 }

func (b *HeaderBudget) spend(bytes uint64) error {
	if b.spent.Add(int64(bytes)) > maxFolderHeaderBytes {
		return pastLimit("the folder's headers together are past census's limit of %d MiB", maxFolderHeaderBytes>>20)
	}
	return nil
}

// checkHeaderLengths refuses a local folder before any header is parsed. A damaged file is left for Verify to report.
func checkHeaderLengths(weights []model.File) error {
	var budget HeaderBudget
	for _, one := range weights {
		file, err := os.Open(one.Path)
		if err != nil {
			continue
		}
		var length uint64
		err = binary.Read(file, binary.LittleEndian, &length)
		_ = file.Close()
		if err != nil || length > MaxHeaderBytes {
			continue
		}
		if err := budget.spend(length); err != nil {
			return err
		}
	}
	return nil
}
