package smol_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/demo/corpus"
	"census/harness/demo/smol"
	"census/harness/demo/smol/smoltest"
	"census/harness/gguf"
	"census/harness/testhost"
	"census/harness/toolbox"
)

func TestTheConvertedModelKnowsEnglish(t *testing.T) {
	smoltest.Model(t) // skips without the Hub, and otherwise leaves the download in its cache
	path, err := smol.Fetch(t.Context(), t.TempDir(), nil)
	require.NoError(t, err)
	header, err := gguf.ReadFile(path)
	require.NoError(t, err)
	totals, _ := gguf.Sum(header)
	assert.EqualValues(t, 134_515_008, totals.Parameters) // as the Hub counts them

	program := filepath.Join(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), "llama-perplexity")
	output, err := exec.CommandContext(t.Context(), program, "-m", path, "-p", corpus.Text[:3000], "-c", "256", "--chunks", "1", "-t", "1").Output()
	require.NoError(t, err)
	match := regexp.MustCompile(`\[1\]([0-9.]+)`).FindSubmatch(output)
	require.NotNil(t, match, "%s", output)
	perplexity, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(t, err)
	assert.Less(t, perplexity, 50.0, "rows of Q and K in the wrong order give several times this")
}
