package kl

import (
	"fmt"
	"math"
	"slices"

	"census/harness/evidence"
	"census/harness/kl/dump"
	"census/harness/kl/kernel"
	"census/harness/model"
)

// OtherTokenizer is the problem of a candidate whose tokens are not the reference's.
func OtherTokenizer(how string) error {
	return evidence.Problemf(evidence.CauseBadInput, "the checkpoint has another tokenizer than the reference: %s",
		how).
		Then("KL compares the same tokens; give it a config with a reference of its own family")
}

// matchVocabulary takes a candidate whose ids spell the same bytes as the reference's, as far as both go.
func (p *Pass) matchVocabulary() error {
	switch {
	case p.dump.Tokenizer == p.vocabulary.Digest:
		return nil
	case p.dump.Format == "":
		return evidence.Problemf(evidence.CauseBadInput,
			"its tokenizer differs from the reference's, whose dump is too old to say how").
			Then("run `census run ref --fresh`")
	}
	own := p.vocabulary.Spellings()
	if how := model.Respelled(p.dump.Spellings, own); how != "" {
		return OtherTokenizer(how)
	}
	return p.requireTokens(func(token int32) bool {
		return int(token) >= len(p.dump.Spellings) || p.dump.Spellings[token] == "" ||
			int(token) < len(own) && own[token] != ""
	})
}

// requireTokens refuses a candidate that lacks a token of the corpus.
func (p *Pass) requireTokens(has func(token int32) bool) error {
	for _, sequence := range p.dump.Sequences {
		for _, token := range sequence.Tokens {
			if !has(token) {
				return OtherTokenizer(fmt.Sprintf("it lacks the reference's token %d, which the corpus uses", token))
			}
		}
	}
	return nil
}

// compareShared compares on the ids that both models have. The mass that a wider candidate puts outside
// them is in its own total. That of a wider reference is taken out of the record, and charged alike.
func (r *reducer) compareShared(row Row, target int32) comparison {
	record := &r.record
	outside := func(entry kernel.Entry) bool { return int(entry.Token) >= len(row.Logits) }
	if !slices.ContainsFunc(record.Head, outside) && !slices.ContainsFunc(record.Samples, outside) {
		return r.compare(row, target)
	}
	whole, likeliest := logSumExp(record.Head, record.Tail), record.Head[0].Token
	record.Head = slices.DeleteFunc(record.Head, outside)
	if len(record.Head) == 0 {
		return comparison{nll: -Impossible}
	}
	inside := slices.DeleteFunc(record.Samples, outside)
	record.Tail += math.Log(float64(len(inside)) / dump.SampleSize)
	record.Samples = inside
	for i := 0; len(inside) > 0 && len(record.Samples) < dump.SampleSize; i++ {
		record.Samples = append(record.Samples, inside[i%len(inside)])
	}
	c := r.compare(row, target)
	lost := float32(whole - logSumExp(record.Head, record.Tail))
	c.quiet, c.direct, c.sameTop = c.quiet+lost, c.direct+lost, c.top[0].Token == likeliest
	return c
}
