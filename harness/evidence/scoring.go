package evidence

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Scoring describes a perplexity pass.
type Scoring struct {
	// Estimator says in words how KL was computed, such as "top-128 lower bound".
	Estimator string `json:"estimator,omitempty"`
	// LowerBound is set where the true KL can only be higher.
	LowerBound bool `json:"lower_bound,omitempty"`
	Sequences  int  `json:"sequences"`
	// Dump is the reference dump that this pass wrote to the cache.
	Dump      Digest `json:"dump,omitempty"`
	DumpBytes int64  `json:"dump_bytes,omitempty"`
	// Text says what of the corpus was scored: its tokens, and anything dropped or converted.
	Text Fields `json:"text,omitempty"`
}

// Position is what every engine reports of one scored token. Records are stored
// in order of Sequence, then Offset, and those two pair them across results.
// For a reference only NLL is meaningful.
type Position struct {
	Sequence uint32  // the window or conversation
	Offset   uint32  // tokens of context before the scored one
	KL       float32 // from the reference to this checkpoint
	DP       float32 // this checkpoint's probability for the true token, minus the reference's
	Top1     float32 // 1 where both rank the same token first, else 0
	NLL      float32
}

// PositionBytes is the size of a stored Position: its six fields, little-endian.
const PositionBytes = 24

// EncodePositions gives the content of ArtifactPositions.
func EncodePositions(positions []Position) []byte {
	data := make([]byte, 0, len(positions)*PositionBytes)
	for _, p := range positions {
		for _, word := range [...]uint32{
			p.Sequence, p.Offset,
			math.Float32bits(p.KL), math.Float32bits(p.DP), math.Float32bits(p.Top1), math.Float32bits(p.NLL),
		} {
			data = binary.LittleEndian.AppendUint32(data, word)
		}
	}
	return data
}

// DecodePositions reads the content of ArtifactPositions.
func DecodePositions(data []byte) ([]Position, error) {
	if len(data)%PositionBytes != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of %d-byte position records", len(data), PositionBytes)
	}
	positions := make([]Position, len(data)/PositionBytes)
	for i := range positions {
		word := func(n int) uint32 { return binary.LittleEndian.Uint32(data[i*PositionBytes+4*n:]) }
		positions[i] = Position{
			word(0), word(1),
			math.Float32frombits(word(2)), math.Float32frombits(word(3)), math.Float32frombits(word(4)),
			math.Float32frombits(word(5)),
		}
	}
	return positions, nil
}

// Passage is a place where a candidate departs most from the reference.
type Passage struct {
	Sequence     uint32   `json:"sequence"`
	Offset       uint32   `json:"offset"`
	KL           float64  `json:"kl"`
	Context      string   `json:"context"`
	Target       string   `json:"target"`
	ReferenceTop []Choice `json:"reference_top,omitempty"`
	CandidateTop []Choice `json:"candidate_top,omitempty"`
}

// Choice is a token that a model thought likely.
type Choice struct {
	Text        string  `json:"text"`
	Probability float64 `json:"probability"`
}
