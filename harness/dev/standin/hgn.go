package standin

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Names that halogen looks for beside a checkpoint.
const (
	TableName = "qwen38-flash-next-ngram.hgn"
	HeadName  = "qwen38-flash-next-mtp.hgn"
)

// Weights is the content of a stand-in checkpoint, table or overlay. The zero value is a perfect model.
type Weights struct {
	// Noise moves every logit by up to this much. 0.3 gives a KL of about 0.01, and 3 of about 0.7.
	Noise float64
	// Seed chooses the noise, and tells apart files that are otherwise equal.
	Seed uint64
	// Misses is how many retrieval cases it gets wrong.
	Misses int
	// Endless makes the server's replies run on.
	Endless bool `json:",omitempty"`
	// ModelID defaults to that of halogen's v2 checkpoint.
	ModelID string
	// OwnTable puts an n-gram table in the file.
	OwnTable bool
	// BadChecksum makes verify FAIL. The file still loads.
	BadChecksum bool

	gguf bool
}

type hgnHeader struct {
	Magic                          [4]byte
	Version                        uint32
	Tensors, Table, Data, FileSize uint64
	ModelID                        [64]byte
}

type hgnEntry struct {
	Name             [96]byte
	Type, Rank       uint32
	Dims             [4]uint64
	Offset, Size     uint64
	Checksum, QParam uint32
}

// hgn is a container with one tensor, whose payload is Weights as JSON.
type hgn struct {
	Header  hgnHeader
	Entry   hgnEntry
	_       [56]byte
	Payload [256]byte
}

// Bytes is the .hgn file.
func (w Weights) Bytes() []byte {
	var file hgn
	size := uint64(binary.Size(file))
	data := size - uint64(len(file.Payload))
	payload, _ := json.Marshal(w)
	copy(file.Payload[:], payload)
	file.Header = hgnHeader{
		Magic: [4]byte([]byte("HGN1")), Version: 2, Tensors: 1, Table: 104, Data: data, FileSize: size,
	}
	copy(file.Header.ModelID[:], cmp.Or(w.ModelID, "qwen3.8-flash-next-v2"))
	file.Entry = hgnEntry{
		Rank: 1, Dims: [4]uint64{2 * (size - data)}, Offset: data, Size: size - data, Checksum: file.checksum(),
	}
	name := "standin.weight"
	if w.OwnTable {
		name = "layers.1.ple.ngram_embedding.weight"
	}
	copy(file.Entry.Name[:], name)
	if w.BadChecksum {
		file.Entry.Checksum++
	}
	return encode(nil, file)
}

func encode(data []byte, value any) []byte {
	data, err := binary.Append(data, binary.LittleEndian, value)
	if err != nil {
		panic(err) // only for a type of no fixed size
	}
	return data
}

func (f *hgn) checksum() (sum uint32) {
	for word := range slices.Chunk(f.Payload[:], 4) {
		sum ^= binary.LittleEndian.Uint32(word)
	}
	return sum
}

func text(padded []byte) string { return string(bytes.TrimRight(padded, "\x00")) }

var errGGUF = errors.New("bad magic: a GGUF")

func readHGN(path string) (file hgn, err error) {
	data, err := os.ReadFile(path)
	switch {
	case err != nil:
		return file, err
	case bytes.HasPrefix(data, []byte("GGUF")):
		return file, errGGUF
	case !bytes.HasPrefix(data, []byte("HGN1")):
		return file, errors.New("bad magic")
	case len(data) < binary.Size(file):
		return file, errors.New("truncated file")
	}
	_, err = binary.Decode(data, binary.LittleEndian, &file)
	return file, err
}

func (j *job) verify() error {
	j.work(1, func(int) {})
	file, err := readHGN(j.file)
	switch {
	case errors.Is(err, os.ErrPermission):
		fmt.Println("FAIL cannot open", j.file)
	case err != nil:
		fmt.Printf("FAIL %s: %v\n", j.file, err)
	case file.checksum() != file.Entry.Checksum:
		problem := fmt.Sprintf("%s: checksum %08x on disk, table says %08x", text(file.Entry.Name[:]), file.checksum(),
			file.Entry.Checksum)
		fmt.Printf("FAIL %s: 1 problem; the first: %s\n  %[2]s\n", j.file, problem)
	case j.Fault == NoObject:
		return nil
	default:
		fmt.Printf("PASS %s: 1 tensors, 0.00 GiB, v2, model_id %s; header, table, checksums OK; "+
			"geometry checked on 1 tensors (0 with no rule)\n",
			j.file, text(file.Header.ModelID[:]))
		return nil
	}
	return exit{code: 1}
}

func (j *job) inspect() error {
	file, err := readHGN(j.file)
	if err != nil {
		return exitf(2, "inspect: %v", err)
	}
	entry := file.Entry
	return j.print(map[string]any{
		"model_id": text(file.Header.ModelID[:]), "version": file.Header.Version, "n_tensors": 1,
		"file_bytes": file.Header.FileSize,
		"families": []any{
			map[string]any{
				"class": "experts", "format": "q4", "count": 1, "params": entry.Dims[0], "bytes": entry.Size, "bpw": 4,
			},
		},
		"tensors": []any{map[string]any{
			"name": text(entry.Name[:]), "dtype": "q4", "qparam": 0, "dims": entry.Dims[:1], "nbytes": entry.Size,
			"xor32": entry.Checksum,
		}},
	})
}
