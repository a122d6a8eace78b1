package judge

import "census/harness/evidence"

// A model that guesses at random has a perplexity equal to its vocabulary.
const (
	// deadReference and deadCandidate are shares of the vocabulary. A reference must be good enough to judge others by.
	deadReference, deadCandidate = 0.5, 0.9
	// highPerplexity is far above that of any model on text of the kind that it was trained on.
	highPerplexity = 200
	// worseBy is how many times a candidate's perplexity the reference's must be to count as damaged.
	// A fine-tune on the corpus's own kind of text can halve it.
	worseBy = 4
	// furtherBy is how many times the KL of a smaller candidate is worth a remark, above the KL of mere rounding.
	furtherBy, roundingKL = 3, 0.005
)

// vocabularyOf is zero where no result says.
func vocabularyOf(jobs []Job) (tokens float64) {
	for _, job := range jobs {
		if model := job.Result.Model; model != nil {
			tokens = max(tokens, float64(model.Vocabulary))
		}
	}
	return tokens
}

func isDead(result *evidence.Result, vocabulary, share float64) bool {
	return vocabulary > 0 && result.Metrics[evidence.PPL] >= share*vocabulary
}

func (j Job) faultDead(vocabulary float64) {
	j.fault(evidence.FaultDeadModel, "run `census run verify`, and try another back end",
		"it predicts little better than chance: its perplexity is %.0f, and its vocabulary has %.0f tokens",
		j.Metrics[evidence.PPL], vocabulary)
}

func (j Job) checkReferencePerplexity(vocabulary float64, candidates []Job) {
	if j.Stage != evidence.StageRef {
		return
	}
	if isDead(j.Result, vocabulary, deadReference) {
		j.faultDead(vocabulary)
		return
	}
	ppl := j.Metrics[evidence.PPL]
	for _, candidate := range candidates {
		ratio, measured := candidate.Metrics[evidence.PPLRatio]
		if measured && ratio <= 1.0/worseBy && scoredAgainst(candidate.Result, j.Result) {
			j.fault(evidence.FaultWorseReference,
				"run `census run verify`, and check that `reference` names the right checkpoint",
				"its perplexity is %.5g, which is %.3g times that of the candidate %s, "+
					"so it is the reference that is damaged",
				ppl, 1/ratio, candidate.Checkpoint)
			return
		}
	}
	if ppl >= highPerplexity && j.Result.Protocol[evidence.FieldCorpusFormat] == "" {
		j.remark("its perplexity of %.0f is very high; a sound chat model can score so on raw prose, "+
			"and a chat corpus then measures it better", ppl)
	}
}

// checkPerplexity is silent beside a reference that is dead too, since the config has then accepted that.
func (j Job) checkPerplexity(vocabulary float64, reference *evidence.Result) {
	if isDead(j.Result, vocabulary, deadCandidate) && reference != nil &&
		!isDead(reference, vocabulary, deadReference) {
		j.faultDead(vocabulary)
	}
}

// remarkOnDistance names the closest of the smaller candidates, if this one is several times
// further from the reference.
func (j Job) remarkOnDistance(candidates []Job) {
	kl := j.Metrics[evidence.KLMean]
	if kl < roundingKL || len(j.Result.Subject.Overrides) > 0 {
		return
	}
	var closest Job
	limit, dump, size := kl/furtherBy, j.Result.Protocol[evidence.FieldDump], j.Result.Subject.WeightBytes()
	for _, other := range candidates {
		otherKL, scored := other.Metrics[evidence.KLMean]
		if scored && otherKL <= limit && other.Result.Protocol[evidence.FieldDump] == dump &&
			other.Result.Subject.WeightBytes() < size {
			closest, limit = other, otherKL
		}
	}
	if closest.Entry != nil {
		j.remark("its KL is %.3g, though the smaller %s has only %.3g; unless it is a fine-tune, "+
			"it is damaged or badly quantised",
			kl, closest.Checkpoint, limit)
	}
}
