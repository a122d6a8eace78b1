package weights

import (
	"cmp"
	"errors"
	"fmt"
	"io"
)

// Tensor is a tensor and the place of its data.
type Tensor struct {
	Name string
	// Shape has the length of a row first.
	Shape []int64
	Type  *Type
	// Data holds the tensor's bytes and nothing else.
	Data *io.SectionReader
}

// Elements is the number of weights.
func (t Tensor) Elements() int64 {
	elements := int64(1)
	for _, length := range t.Shape {
		elements *= length
	}
	return elements
}

// RowLength is the number of weights in a row.
func (t Tensor) RowLength() int64 {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[0]
}

// Rows counts the rows, those of all experts together.
func (t Tensor) Rows() int64 { return t.Elements() / max(1, t.RowLength()) }

// IsDecodable reports whether census can turn the tensor's rows into numbers.
func (t Tensor) IsDecodable() bool {
	return t.Type.Decode != nil && t.Elements() > 0 && t.Type.Fits(t.RowLength()) &&
		t.Type.Bytes(t.Elements()) <= t.Data.Size()
}

// withShortRows views a flattened tensor as many rows, since a row is held in memory whole.
func (t Tensor) withShortRows() Tensor {
	const longest, largestBlock = 1 << 17, 256
	for t.RowLength() > longest && t.RowLength()%(2*largestBlock) == 0 {
		t.Shape = []int64{t.RowLength() / 2, 2 * t.Rows()}
	}
	return t
}

func (t Tensor) rowBytes() int64 { return t.Type.Bytes(t.RowLength()) }

// readRows fills a buffer that is a whole number of rows long.
func (t Tensor) readRows(raw []byte, first int64) error {
	n, err := t.Data.ReadAt(raw, first*t.rowBytes())
	switch {
	case n == len(raw):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("the file ends within tensor %.80q; download or copy it again", t.Name)
	}
	return fmt.Errorf("read tensor %.80q: %w", t.Name, cmp.Or(err, io.ErrUnexpectedEOF))
}

// DecodeRows gives some of the tensor's rows as numbers.
func (t Tensor) DecodeRows(first, count int64) ([]float32, error) {
	raw, values := make([]byte, count*t.rowBytes()), make([]float32, count*t.RowLength())
	if err := t.readRows(raw, first); err != nil {
		return nil, err
	}
	t.Type.Decode(raw, values)
	return values, nil
}

// Kind is a way in which a tensor differs by more than its type explains.
type Kind string

// The kinds.
const (
	NotFinite Kind = "not finite"
	Zeroed    Kind = "zeroed"
	Swapped   Kind = "swapped"
	Permuted  Kind = "permuted"
	Scaled    Kind = "scaled"
	// Damaged is a tensor in which only some rows are wrong.
	Damaged Kind = "damaged"
	// Moved is a tensor that is still like the other, as one from another revision or a fine-tune is.
	Moved     Kind = "moved"
	Unrelated Kind = "unrelated"
	Reshaped  Kind = "reshaped"
	Missing   Kind = "missing"
	Added     Kind = "added"
)

// Finding is how a tensor of model B compares with the one of that name in model A.
type Finding struct {
	Name string `json:"name"`
	// Error is the RMS of the difference over the RMS of A's weights. It is nil where it could not be measured.
	Error *float64 `json:"error"`
	// Expected is the Error that the two types account for.
	Expected *float64 `json:"expected"`
	Unusual  bool     `json:"unusual"`
	Kind     Kind     `json:"kind,omitempty"`
	Detail   string   `json:"detail,omitempty"`
	TypeA    string   `json:"type_a,omitempty"`
	TypeB    string   `json:"type_b,omitempty"`
	Weights  int64    `json:"weights"`
}

// IsCompared is false for a tensor that was left out, since census cannot decode its type.
func (f Finding) IsCompared() bool { return f.Unusual || f.Error != nil }

// Describe says what is unusual about the tensor.
func (f Finding) Describe() string { return cmp.Or(f.Detail, string(f.Kind)) }

func (f *Finding) flag(kind Kind, format string, args ...any) {
	f.Unusual, f.Kind, f.Detail = true, kind, fmt.Sprintf(format, args...)
}
