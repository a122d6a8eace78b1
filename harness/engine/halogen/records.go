package halogen

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"

	"census/harness/evidence"
)

// dumpHeader starts a reference dump. It says nothing of the corpus, chunk, checkpoint
// or image that made the dump; the reference's result does, together with the dump's hash.
type dumpHeader struct {
	Magic                     [4]byte
	Version, TopK, Vocabulary uint32
	Positions, Seq            uint64
}

const (
	dumpHeaderBytes = 32
	dumpVersion     = 2
	maxTopK         = 4096
	// perPositionBytes is kl, dp, top1 and nll, each a float32.
	perPositionBytes = 16
)

// recordBytes is the NLL, the likeliest token and the tail, then K ids and K log-probabilities.
func (h dumpHeader) recordBytes() uint64 { return 16 + 12*uint64(h.TopK) }

func parseDumpHeader(dump io.Reader, size int64) (h dumpHeader, err error) {
	switch err := binary.Read(dump, binary.LittleEndian, &h); {
	case err != nil || string(h.Magic[:]) != "HREF":
		return h, fmt.Errorf("its %d bytes do not start with a dump's header", size)
	case h.Version != dumpVersion:
		return h, fmt.Errorf("it has version %d, and census reads version %d", h.Version, dumpVersion)
	case h.TopK < 1 || h.TopK > maxTopK || h.Positions < 1 || h.Positions > math.MaxUint32:
		return h, fmt.Errorf("its header claims %d positions of %d tokens each", h.Positions, h.TopK)
	}
	if want := dumpHeaderBytes + h.Positions*h.recordBytes(); want != uint64(size) {
		return h, fmt.Errorf("it has %d bytes, and its header calls for %d", size, want)
	}
	return h, nil
}

// readDump checks a dump's header against its length and, if asked to, reads the reference's NLL at each position.
func readDump(path string, withPositions bool) (dumpHeader, []evidence.Position, error) {
	file, err := os.Open(path)
	if err != nil {
		return dumpHeader{}, nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return dumpHeader{}, nil, err
	}
	h, err := parseDumpHeader(file, info.Size())
	if err != nil || !withPositions {
		return h, nil, err
	}
	positions := make([]evidence.Position, h.Positions)
	records, record := bufio.NewReaderSize(file, 1<<20), make([]byte, h.recordBytes())
	for i := range positions {
		if _, err := io.ReadFull(records, record); err != nil {
			return h, nil, err
		}
		positions[i].NLL = float32At(record, 0)
	}
	return h, positions, nil
}

// readPerPosition reads a candidate's records, of which there must be one for each position of the dump.
func readPerPosition(path string, want uint64) ([]evidence.Position, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if uint64(info.Size()) != want*perPositionBytes {
		return nil, fmt.Errorf("it has %d bytes, and the dump's %d positions call for %d",
			info.Size(), want, want*perPositionBytes)
	}
	data, err := os.ReadFile(path)
	positions := make([]evidence.Position, len(data)/perPositionBytes)
	for i := range positions {
		record := data[i*perPositionBytes:]
		positions[i] = evidence.Position{
			KL: float32At(record, 0), DP: float32At(record, 1), Top1: float32At(record, 2), NLL: float32At(record, 3),
		}
	}
	return positions, err
}

func float32At(record []byte, field int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(record[4*field:]))
}
