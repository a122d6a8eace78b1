package judge

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/evidence"
)

// faultsOf judges a reference and its candidates, and gives each fault as "checkpoint name".
func faultsOf(reference *evidence.Result, candidates ...*evidence.Result) (faults []string) {
	var jobs []Job
	for i, result := range append([]*evidence.Result{reference}, candidates...) {
		name := map[bool]string{true: "ref", false: "cand"}[i == 0]
		if result != nil {
			jobs = append(jobs, Job{
				&evidence.Entry{
					Stage: result.Stage, Checkpoint: name, Status: evidence.OK, Metrics: result.Metrics,
				}, result,
			})
		}
	}
	Apply(&evidence.Run{Reference: "ref", Terms: new(evidence.Terms)}, jobs)
	for _, job := range jobs {
		for _, fault := range job.Faults {
			faults = append(faults, job.Checkpoint+" "+fault.Name)
		}
	}
	return faults
}

// retrieving has nine cases at each depth, of which so many are hits.
func retrieving(hits ...int) *evidence.Result {
	result := &evidence.Result{Stage: evidence.StageNiah, Metrics: evidence.Metrics{}}
	for depth, found := range hits {
		for i := range 9 {
			outcome := map[bool]evidence.Retrieval{true: evidence.Hit, false: evidence.Miss}[i < found]
			result.Cases = append(result.Cases,
				evidence.Case{Name: fmt.Sprint(depth, i), Depth: depth, Outcome: outcome})
		}
		result.Metrics[evidence.Hits] += float64(found)
	}
	return result
}

func TestOnlyLosingMostOfTheRetrievalIsAFault(t *testing.T) {
	for _, test := range []struct {
		reference, candidate []int
		lost                 bool
	}{
		{[]int{6}, []int{0}, true}, {[]int{9}, []int{4}, true}, {[]int{3}, []int{0}, true},
		{[]int{9, 9, 9}, []int{9, 9, 1}, true},
		{[]int{7}, []int{5}, false}, {[]int{8}, []int{4}, false}, {[]int{2}, []int{0}, false},
		{[]int{3}, []int{1}, false},
		{[]int{9, 5}, []int{9, 0}, false}, {[]int{0}, []int{9}, false},
	} {
		assert.Equal(t, test.lost, len(faultsOf(retrieving(test.reference...), retrieving(test.candidate...))) > 0,
			"%v", test)
	}
}

func TestEndlessRepliesAreAFaultUnlessTheReferenceHasThem(t *testing.T) {
	replying := func(endless int) *evidence.Result {
		return &evidence.Result{Stage: evidence.StageNiah, Replies: &evidence.Replies{Asked: 9, Endless: endless}}
	}
	assert.Equal(t, []string{"cand endless_replies"}, faultsOf(replying(1), replying(9)))
	assert.Empty(t, faultsOf(nil, replying(9)), "the reference may be a base model")
	assert.Empty(t, faultsOf(replying(0), replying(2)))
	assert.Empty(t, faultsOf(replying(9), replying(9)))
}

func TestWhoseZerosAreAFault(t *testing.T) {
	with := func(zeros ...evidence.Zeros) *evidence.Result {
		return &evidence.Result{Stage: evidence.StageVerify, Model: new(evidence.Model), Zeros: zeros}
	}
	whole := evidence.Zeros{Tensor: "t", Share: 1, Suspect: true}
	torn := evidence.Zeros{Tensor: "t", Share: 0.01, Torn: true, Suspect: true}
	rows := func(share float64) evidence.Zeros { return evidence.Zeros{Tensor: "t", Share: share} }
	candidate, reference := []string{"cand zero_weights"}, []string{"ref zero_weights"}

	assert.Equal(t, candidate, faultsOf(with(), with(whole)))
	assert.Equal(t, candidate, faultsOf(with(), with(torn)))
	assert.Equal(t, candidate, faultsOf(with(), with(rows(0.5))))
	assert.Equal(t, candidate, faultsOf(nil, with(whole)))
	assert.Equal(t, reference, faultsOf(with(whole), with()))
	assert.Equal(t, reference, faultsOf(with(whole)))
	assert.Equal(t, reference, faultsOf(with(rows(0.75)), with()))
	assert.Equal(t, reference, faultsOf(with(torn), with(torn)), "a quantisation of an unfinished download")

	assert.Empty(t, faultsOf(with(whole), with(whole)))
	assert.Empty(t, faultsOf(with(rows(0.3)), with(rows(0.35))))
	assert.Empty(t, faultsOf(with(), with(rows(0.05))))
	assert.Empty(t, faultsOf(with(evidence.Zeros{Tensor: "t", Faint: 0.2}), with(rows(0.2))))
	assert.Empty(t, faultsOf(with(rows(0.5))))
}
