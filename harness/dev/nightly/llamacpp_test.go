package nightly

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// TestTimerMeasuresWhatTheShellDoes uses real llama.cpp, into whose image census mounts its own binary.
func TestTimerMeasuresWhatTheShellDoes(t *testing.T) {
	onBothPodmans(t, func(t *testing.T, n *night) {
		text := corpus.Text[:4000]
		model, err := toy.NewBigram(text, toy.BigramOptions{}).Write(n.Path("toy"))
		require.NoError(t, err)
		n.Write("corpus.txt", text)
		n.Write("census.yaml",
			fmt.Sprintf("engine: llama.cpp\nimage: %s\ncorpus: corpus.txt\ncheckpoints: {toy: {path: %q}}\n"+alwaysOld+
				stopServe,
				n.LlamaImage(toolbox.NewestLlama), model))
		byHand := entryOf(t, n.boot().run(0, "ref"), evidence.StageRef)

		name, _ := n.install("ref")
		n.Systemctl("start", name)
		runs, damaged := n.results().AllRuns()
		require.Empty(t, damaged)
		require.Len(t, runs, 2)
		byTimer := entryOf(t, *runs[1], evidence.StageRef)
		assert.False(t, byTimer.Reused)
		assert.Equal(t, byHand.Key, byTimer.Key)
		assert.Equal(t, byHand.Metrics, byTimer.Metrics)
		n.assertClean()
	})
}
