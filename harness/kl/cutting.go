package kl

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"census/harness/evidence"
)

// KeyCutting names the difference that CheckCutting finds.
const KeyCutting = "tokenizer.cutting"

const (
	// A phrase is at least phraseTokens long, and mostPhrases of them are tried.
	phraseTokens, mostPhrases = 24, 512
	// Sound tokenizers in two libraries differ on rare characters. A wrong one differs on digits or punctuation.
	faultyShare = 0.02
)

// CheckCutting asks whether a candidate of another format cuts text as the reference does. It is scored on the
// reference's tokens, so KL cannot show that, and two formats describe a tokenizer too differently to be compared.
// cut gives the tokens of a plain text.
func (p *Pass) CheckCutting(cut func(text string) ([]int32, error)) error {
	if p.request.Reference || p.dump.Format == "" || p.dump.Format == string(p.vocabulary.Format) {
		return nil
	}
	phrases, differing := p.phrases(), 0
	picked := Spread(len(phrases), mostPhrases)
	for _, i := range picked {
		own, err := cut(p.vocabulary.Text(phrases[i]...))
		if err != nil {
			return err
		}
		if !containsRun(own, phrases[i][1:]) { // a tokenizer may add tokens or a space at either end
			differing++
		}
	}
	if differing == 0 {
		return nil
	}
	difference := evidence.Difference{
		Key:       KeyCutting,
		Reference: "what was scored",
		Candidate: fmt.Sprintf("different in %d of %d phrases of the corpus", differing, len(picked)),
		Severity:  evidence.Notable,
		Effect:    "changes how text is cut into tokens",
	}
	if float64(differing) > max(1, faultyShare*float64(len(picked))) {
		difference.Severity = evidence.Breaking
	}
	p.differences = append(p.differences, difference)
	return nil
}

func containsRun(tokens, run []int32) bool {
	for start := 0; start+len(run) <= len(tokens); start++ {
		if slices.Equal(tokens[start:start+len(run)], run) {
			return true
		}
	}
	return false
}

// phrases are stretches of the corpus that start and end where any tokenizer starts anew: at a space after a word.
// They hold nothing that may be a special token, since those are not parsed from plain text.
func (p *Pass) phrases() (phrases [][]int32) {
	spellingOf := func(token int32) string {
		if int(token) < len(p.dump.Spellings) {
			return p.dump.Spellings[token]
		}
		return ""
	}
	for _, sequence := range p.dump.Sequences {
		start, before := -1, ""
		for i, token := range sequence.Tokens {
			spelling := spellingOf(token)
			last, _ := utf8.DecodeLastRuneInString(before)
			switch {
			case spelling == "" || len(spelling) > 2 && strings.ContainsAny(spelling[:1], "<["):
				start = -1
			case spelling[0] != ' ' || !unicode.IsLetter(last):
			case start < 0:
				start = i
			case i-start >= phraseTokens:
				phrases, start = append(phrases, sequence.Tokens[start:i]), i
			}
			before = spelling
		}
	}
	return phrases
}
