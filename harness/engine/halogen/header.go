package halogen

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"iter"
	"os"
	"strings"

	"census/harness/model/hgn"
)

const headerBytes, entryBytes, nameBytes = 104, 160, 96

// maxTensors bounds the walk through a damaged table. Real checkpoints have about 2,000.
const maxTensors = 1 << 16

// header is as much of a checkpoint as decides which files go with it.
// A damaged file gives what could be read: judging it is the verifier's job.
type header struct {
	gguf    bool
	modelID string
	// ownTable is set where the n-gram table is one of the file's tensors.
	ownTable bool
}

func readHeader(path string) (header, error) {
	file, err := os.Open(path)
	if err != nil {
		return header{}, err
	}
	defer func() { _ = file.Close() }()
	return parseHeader(file), nil
}

func parseHeader(file io.ReaderAt) header {
	var start [headerBytes]byte
	if _, err := file.ReadAt(start[:], 0); err != nil || string(start[:4]) != hgn.Magic {
		return header{gguf: string(start[:4]) == "GGUF"}
	}
	found := header{modelID: hgn.ModelID(start[:])}
	for entry := range table(file) {
		if strings.HasSuffix(entry.name, "ngram_embedding.weight") {
			found.ownTable = true
			break
		}
	}
	return found
}

// entry is a row of a .hgn file's tensor table.
type entry struct {
	name          string
	dimensions    int
	offset, bytes int64
	// checksum is the XOR of the payload's 32-bit words.
	checksum uint32
}

// table yields as much of the tensor table as can be read.
func table(file io.ReaderAt) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		le := binary.LittleEndian
		var count [8]byte
		_, _ = file.ReadAt(count[:], 8) // a file too short for it has no tensors
		rows := bufio.NewReader(io.NewSectionReader(file, headerBytes,
			int64(min(le.Uint64(count[:]), maxTensors))*entryBytes))
		for row := make([]byte, entryBytes); ; {
			if _, err := io.ReadFull(rows, row); err != nil {
				return
			}
			name, _, _ := bytes.Cut(row[:nameBytes], []byte{0})
			if !yield(entry{
				string(name), int(le.Uint32(row[100:])), int64(le.Uint64(row[136:])), int64(le.Uint64(row[144:])),
				le.Uint32(row[152:]),
			}) {
				return
			}
		}
	}
}
