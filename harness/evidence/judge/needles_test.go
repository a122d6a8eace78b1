package judge

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/evidence"
)

func TestScoredRetrievalIsLostOnlyByALargeShareAtSomeDepth(t *testing.T) {
	// scoredWith has 100 cases at each of the depths 1, 2 and so on.
	scoredWith := func(hits ...int) *evidence.Result {
		result := new(evidence.Result)
		for i := range 100 * len(hits) {
			c := evidence.Case{Depth: 1 + i/100, Tokens: 6, Outcome: evidence.Miss}
			c.Name, c.Haystack = strconv.Itoa(i), strconv.Itoa(i/25)
			if i%100 < hits[i/100] {
				c.Outcome = evidence.Hit
			}
			result.Cases = append(result.Cases, c)
		}
		return result
	}
	faultsOf := func(reference, candidate *evidence.Result) []evidence.Fault {
		job := Job{new(evidence.Entry), candidate}
		job.checkRetrieval(reference)
		return job.Faults
	}
	assert.Empty(t, faultsOf(scoredWith(100, 90), scoredWith(80, 50)))
	assert.Empty(t, faultsOf(scoredWith(12, 8), scoredWith(3, 0)), "a weak reference's hits are luck")
	blind := scoredWith(12, 0)
	for i := range blind.Cases[100:] {
		blind.Cases[100+i].NLL = 10
	}
	assert.Len(t, faultsOf(scoredWith(12, 8), blind), 1, "unless the codes' probability is lost too")
	if faults := faultsOf(scoredWith(100, 100, 60), scoredWith(100, 100, 20)); assert.Len(t, faults, 1) {
		assert.Equal(t, "at depth 3 it retrieves 20 codes, and the reference 60", faults[0].Message)
	}
}
