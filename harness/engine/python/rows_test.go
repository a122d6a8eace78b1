package python

import (
	"encoding/binary"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryBFloat16WidensToItsFloat32(t *testing.T) {
	const width = 1<<16 + 3
	var slot []byte
	for i := range 2 * width {
		slot = binary.LittleEndian.AppendUint16(slot, uint16(i))
	}
	f, err := parseFrame(fmt.Appendf(nil, `{"rows": [5, 6], "width": %d, "value_bytes": 2}`, width), slot)
	require.NoError(t, err)
	for i, logit := range f.logits(1, make([]float32, width)) {
		require.Equal(t, uint32(width+i)<<16, math.Float32bits(logit))
	}
}

func TestAFramePastItsSlotIsRefused(t *testing.T) {
	for _, line := range []string{
		`{"rows": [0, 1, 2], "width": 8, "value_bytes": 4}`, `{"rows": [0], "width": 0, "value_bytes": 4}`,
		`{"rows": [0], "width": 8, "value_bytes": 3}`,
		`{"rows": [0, 1], "width": 4611686018427387904, "value_bytes": 4}`, `Traceback`,
	} {
		_, err := parseFrame([]byte(line), make([]byte, 64))
		assert.ErrorContains(t, err, "do not fit", line)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte(`{"rows": [0, 1], "width": 7, "value_bytes": 2}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		parsed, _ := parseFrame(line, make([]byte, 256))
		for i := range parsed.Rows {
			require.Len(t, parsed.logits(i, make([]float32, parsed.Width)), parsed.Width)
		}
	})
}
