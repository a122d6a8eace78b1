package ppl

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/evidence"
)

func TestAResultWithoutTheTailIsOutdated(t *testing.T) {
	stored := &evidence.Result{Metrics: evidence.Metrics{evidence.KLMean: 0.1}}
	assert.ErrorContains(t, lacksTail(stored, nil), "kl_p999")
	stored.Metrics[evidence.KLP999] = 0
	assert.NoError(t, lacksTail(stored, nil))
}
