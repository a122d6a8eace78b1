package model

import (
	"regexp"
	"slices"
	"strings"

	"census/harness/evidence"
)

// Tensor is as much of a tensor as decides whether its zeros are worth reporting.
type Tensor struct {
	Name       string
	Dimensions int
	// Zeros is the zero value for a tensor without any.
	Zeros evidence.Zeros
}

// leastShare leaves out the dead rows that many sound models have.
const leastShare = 1.0 / 32

// mayBeZero names biases, and the offsets and group numbers of quantised weights.
var mayBeZero = regexp.MustCompile(`(bias|biases|zeros|zero_point|g_idx)$`)

var layerNumber = regexp.MustCompile(`\.\d+\.`)

// Zeros lists the tensors that have notable zeros, and marks those that look like damage by themselves.
// A bias may well be zero. So may a matrix that is zero in every layer, which is then part of the design.
func Zeros(tensors []Tensor) (found []evidence.Zeros) {
	roleOf := func(t Tensor) string { return layerNumber.ReplaceAllString(t.Name, ".") }
	for _, tensor := range tensors {
		if !mayBeZero.MatchString(tensor.Name) &&
			(tensor.Zeros.Torn || max(tensor.Zeros.Share, tensor.Zeros.Faint) >= leastShare) {
			zeros := tensor.Zeros
			zeros.Tensor = tensor.Name
			zeros.Suspect = zeros.Torn ||
				zeros.Share == 1 && (tensor.Dimensions > 1 || strings.Contains(tensor.Name, "norm"))
			found = append(found, zeros)
		}
	}
	if len(found) == 0 {
		return nil
	}
	hasWeights := map[string]bool{}
	for _, tensor := range tensors {
		hasWeights[roleOf(tensor)] = hasWeights[roleOf(tensor)] || tensor.Zeros.Share < 1
	}
	for i, zeros := range found {
		role := roleOf(Tensor{Name: zeros.Tensor})
		if inLayer := role != zeros.Tensor; inLayer && !hasWeights[role] && !strings.Contains(role, "norm") {
			found[i].Suspect = false
		}
	}
	return found
}

// ZerosCheck is the name of the check that says whether a verifier looked for zeros.
const ZerosCheck = "zero weights"

// Check says whether there are zeros. Whether they are a fault depends on the reference, so it never fails.
func Check(zeros []evidence.Zeros) evidence.Check {
	if !slices.ContainsFunc(zeros, func(z evidence.Zeros) bool { return z.Share > 0 }) {
		return evidence.Check{Name: ZerosCheck, Outcome: evidence.Pass}
	}
	return evidence.Check{
		Name: ZerosCheck, Outcome: evidence.NotApplicable,
		Detail: "there are some, which are judged against the reference's",
	}
}
