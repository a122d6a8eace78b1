package report_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
	"census/harness/report"
	"census/harness/report/comparison"
)

func fitOf(t *testing.T, folder *reporttest.Folder, gibibytes float64) string {
	t.Helper()
	c, err := new(comparison.Library).Compare([]comparison.Source{{Folder: folder.Results}}, comparison.Options{})
	require.NoError(t, err)
	c.FitInto(int64(gibibytes * (1 << 30)))
	var out strings.Builder
	require.NoError(t, report.Fit(&out, c, false))
	return out.String()
}

func TestFitNamesTheClosestFileThatPassedAndFits(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	folder.Run(sweep)
	assert.Regexp(t, `^Q8_0 is the closest .* estimated 9.54 GiB .* by its size; the reference itself fits`,
		fitOf(t, folder, 24))
	assert.Regexp(t, `^Q8_0 is the closest [^;]*\.\n$`, fitOf(t, folder, 10))
	assert.Regexp(t, `^No candidate that passed fits in 4.00 GiB: the smallest is Q4_K_S`, fitOf(t, folder, 4),
		"Q2_K would fit, but failed")

	// Q8_0 turns out to need more than its size suggests, and the others are then estimated from it.
	sweep.Stages, sweep.Checkpoints = []evidence.Stage{evidence.StageSpeed}, sweep.Checkpoints[:1:1]
	sweep.Checkpoints = append(sweep.Checkpoints,
		reporttest.Checkpoint{Name: "Q8_0", BitsPerWeight: 8.5, Decode: 30, Cache: 2e9})
	sweep.Checkpoints[0].Decode = 15
	folder.Run(sweep)
	assert.Regexp(t, `^Q8_0 .* measured to need 10.7 GiB at a context of 8,192\.`, fitOf(t, folder, 11))
	assert.Regexp(t, `^Q4_K_[MS] .* estimated 7\.\d+ GiB at a context of 8,192, going by Q8_0's memory`,
		fitOf(t, folder, 10))
}

func TestFitPassesOverAFileThatFailedOnAnotherCorpus(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Corpora = []string{"prose", "code"}
	sweep.Edit = func(result *evidence.Result, entry *evidence.Entry) {
		if result.Checkpoint == "Q8_0" && result.Corpus == "code" {
			entry.Status = evidence.Failed
		}
	}
	folder.Run(sweep)
	sentences := fitOf(t, folder, 12)
	assert.Equal(t, 2, strings.Count(sentences, "is the closest"))
	assert.NotContains(t, sentences, "Q8_0")
}
