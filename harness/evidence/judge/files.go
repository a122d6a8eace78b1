package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"census/harness/evidence"
)

const (
	// Quantising rounds the smallest weights to zero, so a few more zero rows than the reference has are no damage.
	mostExtraZeros = 1.0 / 8
	// Blocks of weights end where single weights do not, so the same zeros can measure this much more.
	zerosSlack = 0.01

	nextDownload = "download or convert the checkpoint again"
)

// checkWeights faults the zeros that the reference does not share. Without its result, only suspect ones count.
func (j Job) checkWeights(reference *evidence.Result) {
	j.faultZeros(func(zeros evidence.Zeros) bool {
		if reference == nil || !namesAlike(reference, j.Result) {
			return zeros.Suspect
		}
		return !sharedWith(reference, zeros)
	})
}

// checkReferenceWeights takes zeros that every candidate shares to be part of the model, unless they are torn.
func (j Job) checkReferenceWeights(candidates []Job) {
	witnesses := slices.DeleteFunc(slices.Clone(candidates), func(c Job) bool {
		return c.Stage != j.Stage || !namesAlike(c.Result, j.Result)
	})
	j.faultZeros(func(zeros evidence.Zeros) bool {
		contradicted := slices.ContainsFunc(witnesses, func(witness Job) bool {
			return !sharedWith(witness.Result, zeros)
		})
		return zeros.Torn || contradicted || zeros.Suspect && len(witnesses) == 0
	})
}

// namesAlike reports whether two checkpoints were read whole and are of one kind, so that a tensor
// has one name in both.
func namesAlike(a, b *evidence.Result) bool {
	return a.Model != nil && b.Model != nil && a.Model.Architecture == b.Model.Architecture
}

func sharedWith(other *evidence.Result, zeros evidence.Zeros) bool {
	i := slices.IndexFunc(other.Zeros, func(z evidence.Zeros) bool { return z.Tensor == zeros.Tensor })
	extra := zeros.Share
	if i >= 0 {
		extra -= max(other.Zeros[i].Share, other.Zeros[i].Faint)
	}
	if zeros.Torn {
		return i >= 0 && extra <= zerosSlack
	}
	return extra < mostExtraZeros
}

func (j Job) faultZeros(isDamage func(evidence.Zeros) bool) {
	const shown = 4
	var tensors []string
	for _, zeros := range j.Result.Zeros {
		switch {
		case !isDamage(zeros):
		case zeros.Share == 1:
			tensors = append(tensors, zeros.Tensor)
		default:
			tensors = append(tensors, fmt.Sprintf("%.3g%% of %s", 100*zeros.Share, zeros.Tensor))
		}
	}
	if len(tensors) > shown {
		tensors = append(tensors[:shown], fmt.Sprintf("and %d more", len(tensors)-shown))
	}
	if len(tensors) > 0 {
		j.fault(evidence.FaultZeroWeights, nextDownload, "weights are zero in %s", strings.Join(tensors, ", "))
	}
}

func (j Job) checkSettings() {
	for _, difference := range j.Result.Differences {
		switch difference.Severity {
		case evidence.Breaking:
			j.fault(difference.Key, "correct the setting, or convert the checkpoint again", "%s", difference)
		case evidence.Notable:
			j.remark("%s", difference)
		}
	}
}

// remarkOnSameFiles is silent where the candidate has knobs or an image of its own, which are then
// the thing under study.
func (j Job) remarkOnSameFiles(reference *evidence.Result) {
	measuresModel := j.Stage != evidence.StageVerify && j.Stage != evidence.StageSettings
	if measuresModel && reference != nil && len(reference.Subject.Files) > 0 &&
		maps.Equal(reference.Subject.Fields(), j.Result.Subject.Fields()) {
		j.remark(
			"it has the same bytes as the reference, so the reference is being compared with itself; check its path")
	}
}
