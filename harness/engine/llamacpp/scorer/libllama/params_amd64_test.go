package libllama

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// written is what a library leaves behind whose struct has this size and starts with these fields.
func written(size int, fields ...int) *defaults {
	d := new(defaults)
	for i := size; i < len(d); i++ {
		d[i] = unwritten
	}
	for i, value := range fields {
		d.set(i, value)
	}
	return d
}

func TestOnlyKnownLayoutsAreSet(t *testing.T) {
	shape := Shape{Lanes: 2, Length: 100, Batch: 150}
	d := written(paramsBytes, 512, 2048, 512, 1, 4)
	require.NoError(t, d.forContext(shape))
	assert.Equal(t, written(paramsBytes, 200, 150, 150, 2, 4), d)

	assert.ErrorContains(t, written(paramsBytes+8, 512, 2048, 512, 1).forContext(shape), "outgrown",
		"even by a null pointer")
	assert.ErrorContains(t, written(120, -1, 512, 2048, 512, 1).forContext(shape), "layout", "a seed once came first")
	assert.ErrorContains(t, written(64, 0, 0, 0, 1).forModel(9), "layout", "there was once one pointer fewer")
}

func TestAKnobIsRefusedWhereItsNeighboursAreUnknown(t *testing.T) {
	const f16, q8 = 1, 8
	d := written(paramsBytes, -1, -1, -1, -1, 0, 7, 0, 0, 0, 0, f16, f16)
	require.NoError(t, d.setOptions(Options{CacheV: "q8_0", FlashAttention: new(false)}))
	assert.Equal(t, written(paramsBytes, -1, -1, -1, 0, 0, 7, 0, 0, 0, 0, f16, q8), d)

	twice := written(paramsBytes, 0, 0, 0, 0, f16, f16, 0, 0, 0, 0, f16, f16)
	require.NoError(t, twice.setOptions(Options{}))
	assert.ErrorContains(t, twice.setOptions(Options{CacheK: "q8_0"}), "KV cache")
	assert.ErrorContains(t, twice.setOptions(Options{FlashAttention: new(true)}), "flash attention")
}
