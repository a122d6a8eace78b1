package halogen

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
)

// question is what a ppl pass was asked, and where it should have left its files.
type question struct {
	seq, chunk int
	dump       string
	// perPosition is empty for a reference.
	perPosition string
}

// pplObject is the part of `ppl --json` that census reads. All of it is documented.
type pplObject struct {
	Tokens, Chunk, NLL, PPL number
	// Path names the kernels, not a file.
	Path any
	Ref  struct {
		TopK  number
		KL    struct{ Mean, Max number }
		DP    struct{ Mean number }
		Top1  number `json:"top1_agreement"`
		Worst json.RawMessage
	}
}

// claim is a value in the object, and the same value from another source.
type claim struct {
	key     string
	printed number
	source  string
	actual  float64
	// rounded allows for the digits that the object may leave off, which no count does.
	rounded  bool
	optional bool
}

// read accepts a score only if the object, the per-position file and the dump agree.
func (q question) read(s *engine.Session, stdout string) (kl.Score, error) {
	var object pplObject
	if _, err := decodeObject("ppl", stdout, &object); err != nil {
		return kl.Score{}, err
	}
	reference := q.perPosition == ""
	dump, positions, err := readDump(q.dump, reference)
	if err != nil {
		return kl.Score{}, badOutput(stdout, "the reference dump is unusable: %v", err)
	}
	if dump.Seq != uint64(q.seq) {
		return kl.Score{}, badOutput(stdout, "the dump has sequences of %d, not the %d asked for", dump.Seq, q.seq)
	}
	if !reference {
		if positions, err = readPerPosition(q.perPosition, dump.Positions); err != nil {
			return kl.Score{}, badOutput(stdout, "the per-position file is unusable: %v", err)
		}
	}
	for i := range positions {
		positions[i].Sequence, positions[i].Offset = uint32(i/q.seq), uint32(i%q.seq+1)
	}
	claims, err := q.claims(object, dump, positions)
	if err != nil {
		return kl.Score{}, err
	}
	for _, c := range claims {
		if err := c.check(stdout); err != nil {
			return kl.Score{}, err
		}
	}
	if kernels, ok := object.Path.(string); ok {
		s.Effective("kernels", kernels)
	}
	score := kl.Score{Positions: positions, Scoring: evidence.Scoring{
		Sequences: int(positions[len(positions)-1].Sequence) + 1,
		Text:      evidence.Fields{"tokens": strconv.Itoa(len(positions) + 1)},
	}}
	if !reference {
		score.Scoring.Estimator, score.Scoring.LowerBound = fmt.Sprintf("top-%d lower bound", dump.TopK), true
		if score.Passages, err = readPassages(object.Ref.Worst, positions); err != nil {
			s.Noticef("the worst passages are left out, because the engine gave them in an unknown shape; " +
				"its raw output has them")
		}
	}
	return score, nil
}

func (q question) claims(object pplObject, dump dumpHeader, positions []evidence.Position) ([]claim, error) {
	var nll, kl, dp, top1 float64
	klMax, n := math.Inf(-1), float64(len(positions))
	for i, p := range positions {
		nll, kl, dp, top1 = nll+float64(p.NLL), kl+float64(p.KL), dp+float64(p.DP), top1+float64(p.Top1)
		klMax = max(klMax, float64(p.KL))
		if !finite(nll + kl + dp + top1) {
			return nil, notFinite(fmt.Sprintf("the score at position %d", i))
		}
	}
	const records = "the per-position records"
	claims := []claim{
		{key: "tokens", printed: object.Tokens, source: "the dump", actual: n},
		{key: "chunk", printed: object.Chunk, source: "the request", actual: float64(q.chunk), optional: true},
		{key: "nll", printed: object.NLL, source: records, actual: nll / n, rounded: true},
		{
			key: "ppl", printed: number{math.Log(object.PPL.value), object.PPL.present}, source: records,
			actual: nll / n, rounded: true, optional: true,
		},
	}
	if q.perPosition == "" {
		return claims, nil
	}
	return append(claims,
		claim{
			key: "ref.topk", printed: object.Ref.TopK, source: "the dump", actual: float64(dump.TopK), optional: true,
		},
		claim{key: "ref.kl.mean", printed: object.Ref.KL.Mean, source: records, actual: kl / n, rounded: true},
		claim{
			key: "ref.kl.max", printed: object.Ref.KL.Max, source: records, actual: klMax, rounded: true,
			optional: true,
		},
		claim{
			key: "ref.dp.mean", printed: object.Ref.DP.Mean, source: records, actual: dp / n, rounded: true,
			optional: true,
		},
		claim{key: "ref.top1_agreement", printed: object.Ref.Top1, source: records, actual: top1 / n, rounded: true},
	), nil
}

func (c claim) check(stdout string) error {
	tolerance := 0.0
	if c.rounded {
		tolerance = 1e-4 * (1 + math.Abs(c.actual))
	}
	switch {
	case !c.printed.present && c.optional:
	case !c.printed.present:
		return badOutput(stdout, "`ppl --json` gave no %s", c.key)
	case !finite(c.printed.value) && c.rounded:
		return notFinite(c.key)
	case !finite(c.printed.value) || math.Abs(c.printed.value-c.actual) > tolerance:
		return badOutput(stdout, "`ppl --json` and %s disagree on %s: %.8g against %.8g",
			c.source, c.key, c.printed.value, c.actual)
	}
	return nil
}

func notFinite(what string) error {
	return evidence.Problemf(evidence.CauseNotFinite, "%s is not a finite number", what).
		Then("the checkpoint, its n-gram table or the driver is broken; run `census run verify`")
}

// choice is a pair of a token's text and its probability.
type choice evidence.Choice

// UnmarshalJSON implements json.Unmarshaler.
func (c *choice) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[2]any{&c.Text, &c.Probability})
}

func readPassages(worst json.RawMessage, positions []evidence.Position) ([]evidence.Passage, error) {
	if worst == nil {
		return nil, nil
	}
	var entries []struct {
		Pos       uint64
		KL        float64
		Context   string   `json:"ctx_text"`
		Target    string   `json:"target_text"`
		Reference []choice `json:"ref_top_text"`
		Candidate []choice `json:"this_top_text"`
	}
	if err := json.Unmarshal(worst, &entries); err != nil {
		return nil, err
	}
	choices := func(pairs []choice) (list []evidence.Choice) {
		for _, pair := range pairs {
			list = append(list, evidence.Choice(pair))
		}
		return list
	}
	var passages []evidence.Passage
	for _, entry := range entries {
		if entry.Pos >= uint64(len(positions)) {
			return nil, fmt.Errorf("position %d is past the end", entry.Pos)
		}
		at := positions[entry.Pos]
		passages = append(passages, evidence.Passage{
			Sequence: at.Sequence, Offset: at.Offset, KL: entry.KL, Context: entry.Context, Target: entry.Target,
			ReferenceTop: choices(entry.Reference), CandidateTop: choices(entry.Candidate),
		})
	}
	return passages, nil
}
