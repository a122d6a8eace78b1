package explain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/model/weights"
)

// half of the KL is what a setting or the back end must account for to be blamed.
const half = 0.5

func (q *inquiry) checkForLoss(context.Context) error {
	const rounding = 1e-6
	if q.KL < rounding {
		q.conclude(evidence.BlameNothing, "There is no loss to explain: its predictions are the reference's.")
	}
	return nil
}

// trySettings scores the candidate's weights under the reference's settings: all at once, and then one at a time.
func (q *inquiry) trySettings(ctx context.Context) error {
	const mostKeys = 8
	keys := q.Case.Settings
	if len(keys) == 0 {
		return nil
	}
	together, err := q.trySetting(ctx, keys)
	if together == nil || together.Share < splitShare {
		return err
	}
	if len(keys) > 1 && len(keys) <= mostKeys {
		for _, key := range keys {
			if _, err := q.trySetting(ctx, []string{key}); err != nil {
				return err
			}
		}
	}
	shares := q.Explanation.Settings
	slices.SortStableFunc(shares, func(a, b evidence.SettingShare) int { return cmp.Compare(b.Share, a.Share) })
	if together.Share < half {
		return nil
	}
	blamed := *together
	if i := slices.IndexFunc(shares, func(s evidence.SettingShare) bool { return len(s.Keys) == 1 }); i >= 0 &&
		shares[i].Share >= mostShare*together.Share {
		blamed = shares[i]
	}
	q.conclude(evidence.BlameSetting, "The cause is a setting, not a weight: "+
		"with the reference's %s, %s of the KL goes away. Correct that, and then explain what is left.",
		strings.Join(blamed.Keys, " and "), percent(blamed.Share))
	return nil
}

// trySetting gives nil for settings that do not load with the candidate's weights.
func (q *inquiry) trySetting(ctx context.Context, keys []string) (*evidence.SettingShare, error) {
	t, err := q.screen(ctx, Variant{Settings: keys})
	if errors.Is(err, ErrUnloadable) {
		q.notef("its weights do not load with the reference's %s", strings.Join(keys, " and "))
		return nil, nil
	}
	if err == nil && t.Share >= splitShare {
		err = q.confirm(ctx, t)
	}
	if err != nil {
		return nil, err
	}
	share := evidence.SettingShare{Keys: keys, Portion: t.Portion}
	q.Explanation.Settings = append(q.Explanation.Settings, share)
	return &share, nil
}

// A sound file's KL is some times its mean squared relative error: about 25 for SmolLM2, and 100 for random weights.
// A test on the CPU is cheap, so it takes less to try one than to blame the back end without it.
const worthATest, beyondDoubt = 100, 400

// isSurprising reports whether the weights are as their types predict and the KL is far above what such weights give.
func (q *inquiry) isSurprising(factor float64) bool {
	const arithmetic = 0.01 // 8-bit activations alone cost SmolLM2 about 0.003
	var squares float64
	for _, t := range q.tensors {
		squares += t.error() * t.error() * float64(t.Elements()) / float64(q.totalWeights)
	}
	isSound := !slices.ContainsFunc(q.Findings, func(f weights.Finding) bool { return f.Unusual })
	return isSound && q.KL > factor*squares+arithmetic
}

const surprise = "Its weights are as their types predict, but its KL is not"

func (q *inquiry) tryCPU(ctx context.Context) error {
	if !q.OnGPU || !q.isSurprising(worthATest) {
		return nil
	}
	t, err := q.screen(ctx, Variant{CPU: true})
	if err != nil {
		return err
	}
	q.CPUShare = &t.Share
	if t.Share >= half {
		q.conclude(evidence.BlameBackend, "%s, and %s of the KL goes away on the CPU. Suspect the back end: "+
			"try another build, back end or ubatch-size.", surprise, percent(t.Share))
	} else {
		q.notef("the KL is high for such weights, so the back end was suspected; the CPU gives much the same")
	}
	return nil
}

// blameWeights concludes from the groups, of which the first count are the culprits.
func (q *inquiry) blameWeights(groups []*group, count int) {
	// A group stands out if it is damaged in an otherwise sound model, or has far more loss than its size explains.
	const outOfProportion, standingShare = 5, 0.4
	unusual := set(q.tensors).unusual()
	isRevision := q.isMostOfTheModel(unusual)
	var standing []*group
	damaged := false
	for _, g := range groups[:count] {
		isDamaged := len(g.unusual()) > 0 && !isRevision && g.Share >= splitShare
		if isDamaged || g.Share >= half || g.Share >= outOfProportion*float64(g.weights())/float64(q.totalWeights) {
			standing, damaged = append(standing, g), damaged || isDamaged
		}
	}
	switch {
	case damaged || totalShare(standing) >= standingShare:
		first := standing[0]
		q.conclude(evidence.BlameTensors, "The loss is concentrated: "+
			"putting back the reference's %s (%s here) removes %s of the KL.",
			weights.Fold(first.names()), first.describe(), percent(first.Share))
	case q.isSurprising(beyondDoubt) && q.CPUShare == nil:
		q.conclude(evidence.BlameBackend, "%s, and no few tensors account for it. Suspect the back end. "+
			"This was measured on the CPU already, so try another build of llama.cpp.", surprise)
	case q.isSurprising(beyondDoubt):
		q.conclude(evidence.BlameUnknown, "%s, on the CPU too, and no few tensors account for it. "+
			"Try another build of llama.cpp, and measure the reference on the CPU.", surprise)
	case totalShare(groups) < standingShare:
		q.conclude(evidence.BlameUnknown, "No group of tensors wins back much by itself, "+
			"as when several are each enough to spoil the model. "+
			"`census diff` lists the %d whose weights are unusual.", len(unusual))
	case isRevision:
		q.conclude(evidence.BlameEven, "The loss is spread over the model. "+
			"Most tensors differ by more than their types explain, as in a fine-tune or another revision.")
	default:
		q.conclude(evidence.BlameEven,
			"The loss is spread over the model, as in a sound file: no few tensors account for it.")
	}
}
