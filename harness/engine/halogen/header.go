package halogen

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"os"

	"census/harness/hgn"
)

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
	const headerBytes, entryBytes, nameBytes = 104, 160, 96
	var start [headerBytes]byte
	if _, err := file.ReadAt(start[:], 0); err != nil || string(start[:4]) != hgn.Magic {
		return header{gguf: string(start[:4]) == "GGUF"}
	}
	found := header{modelID: string(bytes.TrimRight(start[40:], "\x00"))}
	tensors := min(binary.LittleEndian.Uint64(start[8:]), maxTensors)
	table := bufio.NewReader(io.NewSectionReader(file, headerBytes, int64(tensors)*entryBytes))
	for entry := make([]byte, entryBytes); !found.ownTable; {
		if _, err := io.ReadFull(table, entry); err != nil {
			break
		}
		name, _, _ := bytes.Cut(entry[:nameBytes], []byte{0})
		found.ownTable = bytes.HasSuffix(name, []byte("ngram_embedding.weight"))
	}
	return found
}
