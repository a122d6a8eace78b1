package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

func TestConclusion(t *testing.T) {
	for want, edit := range map[string]func(*evidence.Entry){
		"Q4_0 passes; Q2_K fails.": func(*evidence.Entry) {},
		"Q4_0 and Q2_K are not judged; the closest to the reference is Q4_0.": func(entry *evidence.Entry) {
			entry.Gates, entry.Status = nil, evidence.OK
		},
		"the reference itself fails, so look at that first; Q4_0 and Q2_K are not judged.": func(entry *evidence.Entry) {
			entry.Status, entry.NotJudged = evidence.OK, "the reference failed"
			if entry.Stage == evidence.StageRef {
				entry.Status = evidence.Failed
			}
		},
	} {
		folder, sweep := reporttest.New(t), reporttest.Sweep()
		sweep.Checkpoints = sweep.Checkpoints[:3]
		sweep.Edit = func(_ *evidence.Result, entry *evidence.Entry) { edit(entry) }
		folder.Run(sweep)
		c := compare(t, folder, comparison.Options{})
		assert.Equal(t, "In short: "+want, conclusion(c, c.Tables[0]))
	}
}
