package diff

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/dustin/go-humanize/english"

	"census/harness/model/weights"
)

// Relation is what B is to A.
type Relation string

// The relations.
const (
	Same         Relation = "same"
	Quantisation Relation = "quantisation"
	FineTune     Relation = "fine-tune"
	Unrelated    Relation = "unrelated"
	// Unknown is for a comparison that left most of the weights out.
	Unknown Relation = "unknown"
)

// writesResidual matches the roles that add to the residual stream, which an abliteration edits and nothing else.
var writesResidual = regexp.MustCompile(`^(token_embd|attn_output|ffn_down\w*|ssm_out)$|` +
	`(embed_tokens|o_proj|out_proj|down_proj)$`)

// tally sorts findings by what they say of the relation.
type tally struct {
	// The first three count weights, and the rest list names.
	all, leftOut, foreign int64
	moved, damaged        []string
	differs, retyped      bool
}

func tallyOf(findings []weights.Finding) (t tally) {
	for _, f := range findings {
		t.all += f.Weights
		t.differs = t.differs || f.Error != nil && *f.Error > 0 && !f.Unusual
		t.retyped = t.retyped || f.TypeA != f.TypeB && f.TypeA != "" && f.TypeB != ""
		switch {
		case !f.IsCompared():
			t.leftOut += f.Weights
		case f.Kind == weights.Moved:
			t.moved = append(t.moved, f.Name)
		case f.Unusual:
			t.damaged = append(t.damaged, f.Name)
		}
		if slices.Contains([]weights.Kind{weights.Unrelated, weights.Reshaped, weights.Missing, weights.Added},
			f.Kind) {
			t.foreign += f.Weights
		}
	}
	return t
}

// relate says in one sentence what B is.
func relate(findings []weights.Finding, sampled bool) (Relation, string) {
	t := tallyOf(findings)
	// One or two tensors that have moved are a mistake. Training moves a tensor in many layers.
	const fewestTrained = 3
	trained := len(t.moved) >= max(fewestTrained, len(findings)/50)
	odd := t.damaged
	if !trained {
		odd = slices.Concat(odd, t.moved)
	}
	var relation Relation
	var sentence string
	switch {
	case 4*t.foreign > 3*t.all:
		return Unrelated, "B is unrelated to A: most of its weights have no counterpart there."
	case 2*t.leftOut >= t.all:
		return Unknown, "What B is to A is unknown, since most of the weights were left out."
	case trained:
		relation, sentence = FineTune, t.describeTraining(len(findings))
	case t.retyped || t.differs:
		relation, sentence = Quantisation, "B is a quantisation of A"
		if isFiner(findings) {
			sentence = "A is a quantisation of B"
		}
	default:
		relation, sentence = Same, "B has the same weights as A"
	}
	switch {
	case len(odd) > 0:
		sentence += fmt.Sprintf(", but for %s: %s", english.Plural(len(odd), "unusual tensor", ""), brief(odd))
	case relation == Quantisation && t.leftOut == 0:
		sentence += ", and every tensor is as its type predicts"
	}
	if sampled {
		sentence += ", as far as a sample shows"
	}
	return relation, sentence + "."
}

func (t tally) describeTraining(tensors int) string {
	sentence := "B is a fine-tune of A"
	if t.retyped {
		sentence += ", in other types"
	}
	if len(t.moved) == tensors {
		return sentence + ": every tensor moved"
	}
	sentence += ": " + brief(t.moved) + " moved"
	roles, _ := weights.ByRole(t.moved)
	if !slices.ContainsFunc(roles, func(role string) bool { return !writesResidual.MatchString(role) }) {
		sentence += ", as in an abliteration"
	}
	return sentence
}

// isFiner reports whether B has plain floats wherever the types differ, and A has not.
func isFiner(findings []weights.Finding) bool {
	isPlain := func(name string) bool { return weights.TypeNamed(name).Decode != nil }
	return slices.ContainsFunc(findings, func(f weights.Finding) bool { return f.Error != nil && !isPlain(f.TypeA) }) &&
		!slices.ContainsFunc(findings, func(f weights.Finding) bool { return f.Error != nil && !isPlain(f.TypeB) })
}

// brief names tensors, or only their roles where that would not fit a sentence.
func brief(names []string) string {
	const longest = 200
	if folded := weights.Fold(names); len(folded) <= longest {
		return folded
	}
	roles, _ := weights.ByRole(names)
	if listed := english.WordSeries(roles, "and"); len(listed) <= longest {
		return listed + " in various layers"
	}
	return fmt.Sprintf("tensors of %d roles", len(roles))
}
