package haystack

import (
	"context"
	"regexp"
	"strings"

	"census/harness/engine/chat"
	"census/harness/evidence"
)

// ShortAnswer is the first budget, in tokens: ample for a code in a sentence.
const ShortAnswer = 64

// Answer is what came of asking for a needle.
type Answer struct {
	Outcome evidence.Retrieval
	// Text is all that the model said, thinking included.
	Text string
	// Tokens is the server's count of the prompt.
	Tokens int
	// Stuck marks an answer that ran out of tokens in a loop, so that more would not help.
	Stuck bool
}

// Asker asks one model for needles. It grants tokens in steps, so that a model that
// thinks gets its whole budget and one that is stuck in a loop does not.
type Asker struct {
	Client *chat.Client
	thinks bool
}

// AskAt is Ask with a prompt of exactly that many tokens, by the server's own count in its reply.
func (a *Asker) AskAt(ctx context.Context, h *Haystack, needle Needle, tokens, budget int) (answer Answer, err error) {
	for range 2 {
		if err := h.Fit(ctx, a.Client.Count, needle, tokens); err != nil {
			return Answer{}, err
		}
		if answer, err = a.Ask(ctx, h, needle, budget); err != nil || answer.Tokens == tokens {
			return answer, err
		}
		a.Client.CountByUsage() // tokenizing alone gave another count
	}
	return Answer{}, Miscounted(tokens, answer.Tokens)
}

// Ask asks for the needle, with at most budget tokens to answer in.
func (a *Asker) Ask(ctx context.Context, h *Haystack, needle Needle, budget int) (Answer, error) {
	const growth = 8
	prompt := h.Prompt(needle)
	for granted := ShortAnswer; ; granted *= growth {
		if a.thinks || granted > budget {
			granted = budget
		}
		reply, err := a.Client.Ask(ctx, prompt, granted)
		if err != nil {
			return Answer{}, err
		}
		a.thinks = a.thinks || reply.Thought()
		answer := Answer{Outcome: score(reply, needle.Code), Text: a.Client.Redact(reply.Text), Tokens: reply.Usage.Prompt}
		answer.Stuck = answer.Outcome == evidence.Truncated && !a.thinks && loops(reply.Text)
		if reply.Reasoning != "" {
			answer.Text = "<think>" + a.Client.Redact(reply.Reasoning) + "</think>" + answer.Text
		}
		if answer.Outcome != evidence.Hit && !reply.Thought() {
			if err := a.Client.CheckFinite(ctx, prompt); err != nil {
				return Answer{}, err
			}
		}
		if answer.Outcome != evidence.Truncated || granted == budget || answer.Stuck {
			return answer, nil
		}
	}
}

// A number may be written in groups, as in 123,456.
var numberPattern = regexp.MustCompile(`\b\d{3}[, ]\d{3}\b|\d+`)

func score(reply chat.Reply, code string) evidence.Retrieval {
	for _, number := range numberPattern.FindAllString(reply.Visible(), -1) {
		if strings.NewReplacer(",", "", " ", "").Replace(number) == code {
			return evidence.Hit
		}
	}
	if reply.Finish == chat.OutOfTokens {
		return evidence.Truncated
	}
	return evidence.Miss
}

// loops reports whether the last quarter of a text has come twice before. Greedy decoding seldom leaves such a loop.
func loops(text string) bool {
	ending := text[len(text)-len(text)/4:]
	return ending != "" && strings.Count(text, ending) >= 3
}
