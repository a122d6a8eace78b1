package dump

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/kl/kernel"
)

var (
	index = Index{Tokenizer: strings.Repeat("a", 64), Format: ".gguf", Spellings: []string{"a", "", "\xff"},
		Vocabulary: MaxVocabulary, CorpusTokens: 9, Sequences: []Sequence{
			{[]int32{1, 2, MaxVocabulary - 1}, []bool{false, false, true}}, {[]int32{4, 5}, []bool{false, true}},
		}}
	records = []Record{
		{Head: []kernel.Entry{{Token: 3, Logit: 1}}, Tail: math.Inf(-1), Samples: []kernel.Entry{}},
		{
			Head: slices.Repeat([]kernel.Entry{{Token: MaxVocabulary - 1, Logit: 2.5}}, HeadSize), Tail: -0.1, NLL: 7,
			Samples: slices.Repeat([]kernel.Entry{{Token: 0x010203, Logit: -3}}, SampleSize),
		},
	}
)

func write(t testing.TB) (path string, content []byte) {
	path = filepath.Join(t.TempDir(), "dump")
	file, err := Create(path, index)
	require.NoError(t, err)
	for n, record := range slices.Backward(records) {
		require.NoError(t, file.Write(n, &record))
	}
	require.NoError(t, file.Close())
	content, err = os.ReadFile(path)
	require.NoError(t, err)
	return path, content
}

func TestADumpReadsBack(t *testing.T) {
	path, _ := write(t)
	file, err := Open(path)
	require.NoError(t, err)
	assert.Equal(t, index, file.Index)
	var got Record
	for n, want := range records {
		require.NoError(t, file.Read(n, &got))
		assert.Equal(t, want, got)
	}
	require.NoError(t, file.Close())
}

func TestADumpOfAnyOtherSizeIsRefused(t *testing.T) {
	path, content := write(t)
	for _, length := range []int{0, 20, 95, 110, len(content) - RecordBytes, len(content) - 1, len(content) + 1} {
		require.NoError(t, os.WriteFile(path, append(content, 0)[:length], 0o600))
		_, err := Open(path)
		assert.ErrorContains(t, err, "census run ref --fresh", length)
	}
}

func FuzzOpen(f *testing.F) {
	path, content := write(f)
	f.Add(content)
	f.Fuzz(func(t *testing.T, content []byte) {
		require.NoError(t, os.WriteFile(path, content, 0o600))
		file, err := Open(path)
		if err != nil {
			return
		}
		var record Record
		if file.Read(0, &record) == nil {
			for _, entry := range slices.Concat(record.Head, record.Samples) {
				require.Less(t, int(entry.Token), file.Vocabulary)
			}
		}
		require.NoError(t, file.Close())
	})
}
