package kl

import (
	"census/harness/evidence"
	"census/harness/kl/dump"
)

// Spread picks count of total items, evenly spaced. A count of zero, or of too many, picks all.
func Spread(total, count int) []int {
	if count == 0 || count > total {
		count = total
	}
	picked := make([]int, count)
	for i := range picked {
		picked[i] = (2*i + 1) * total / (2 * count)
	}
	return picked
}

// CutWindows cuts tokens as llama-perplexity does: end to end, with the remainder left out.
func (r Request) CutWindows(tokens []int32) ([]dump.Sequence, error) {
	if len(tokens) < r.Seq {
		return nil, TooShort(len(tokens), r.Seq)
	}
	scored := make([]bool, r.Seq)
	for offset := range scored {
		scored[offset] = offset > r.Seq/2 || r.All && offset > 0
	}
	var windows []dump.Sequence
	for _, i := range Spread(len(tokens)/r.Seq, r.Windows) {
		windows = append(windows, dump.Sequence{Tokens: tokens[i*r.Seq:][:r.Seq], Scored: scored})
	}
	return windows, nil
}

// CutText is CutWindows for a text's tokens. Where the tokenizer starts a text with a token, each window gets it.
func (r Request) CutText(tokens []int32, bos int32, wanted bool) (_ []dump.Sequence, corpusTokens int, _ error) {
	windows, err := r.CutWindows(tokens)
	for _, window := range windows {
		if wanted {
			window.Tokens[0] = bos
		}
	}
	return windows, len(tokens), err
}

// CountTokens is the length of all the sequences together.
func CountTokens(sequences []dump.Sequence) (count int) {
	for _, sequence := range sequences {
		count += len(sequence.Tokens)
	}
	return count
}

// TooShort is the problem of a corpus that does not fill the windows.
func TooShort(has, needs int) error {
	return evidence.Problemf(evidence.CauseBadInput, "the corpus is too short: it has %d tokens and needs %d",
		has, needs).
		Then("use a longer text, or lower stages.ppl.seq")
}
