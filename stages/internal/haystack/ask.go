package haystack

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"census/harness/engine/chat"
	"census/harness/evidence"
)

// Budgets in tokens.
const (
	// ShortAnswer is the first: ample for a code in a sentence.
	ShortAnswer = 64
	// longAnswer is ample for the wordiest model, and longThought for one that thinks first.
	longAnswer, longThought = 512, 4096
)

// FewReplies is how many replies it takes to show that a model's do not end.
const FewReplies = 3

// Answer is what came of asking for a needle.
type Answer struct {
	Outcome evidence.Retrieval
	// Text is all that the model said, thinking included.
	Text string
	// Tokens is the server's count of the prompt.
	Tokens int
	// Stuck marks an answer that ran out of tokens in a loop, so that more would not help.
	Stuck bool
	// endless marks an answer that had ample tokens and did not end.
	endless bool
}

// Asker asks one model for needles. It grants tokens in steps, so that a model that thinks
// gets its whole budget, and one that is stuck in a loop or never ends a reply does not.
type Asker struct {
	Client  *chat.Client
	Replies evidence.Replies
	thinks  bool
}

// AskAt is Ask with a prompt of exactly that many tokens, by the server's own count in its reply.
func (a *Asker) AskAt(ctx context.Context, h *Haystack, needle Needle, tokens, budget int) (answer Answer, err error) {
	before := a.Replies
	for range 2 {
		if err := h.Fit(ctx, a.Client.Count, needle, tokens); err != nil {
			return Answer{}, err
		}
		answer, err = a.Ask(ctx, h, needle, budget)
		if err != nil || answer.Tokens == tokens {
			return answer, err
		}
		a.Replies = before
		a.Client.CountByUsage() // tokenizing alone gave another count
	}
	return Answer{}, Miscounted(tokens, answer.Tokens)
}

// Ask asks for the needle, with at most budget tokens to answer in.
func (a *Asker) Ask(ctx context.Context, h *Haystack, needle Needle, budget int) (Answer, error) {
	answer, err := a.ask(ctx, h, needle, budget)
	a.Replies.Asked++
	if answer.endless {
		a.Replies.Endless++
	}
	return answer, err
}

func (a *Asker) ask(ctx context.Context, h *Haystack, needle Needle, budget int) (Answer, error) {
	const growth = 8
	prompt := h.Prompt(needle)
	runsOn := a.Replies.RunOn()
	for granted := ShortAnswer; ; granted *= growth {
		if a.thinks && !runsOn || granted > budget {
			granted = budget
		}
		reply, err := a.Client.Ask(ctx, prompt, granted)
		if err != nil {
			return Answer{}, err
		}
		a.thinks = a.thinks || reply.Thought()
		cut := reply.Finish == chat.OutOfTokens
		answer := Answer{
			Outcome: h.Score(reply.Visible(), cut, needle), Text: a.Client.Redact(reply.Text),
			Tokens: reply.Usage.Prompt,
		}
		answer.Stuck = cut && !a.thinks && loops(reply.Text)
		if reply.Reasoning != "" {
			answer.Text = "<think>" + a.Client.Redact(reply.Reasoning) + "</think>" + answer.Text
		}
		if answer.Outcome != evidence.Hit && !reply.Thought() {
			if err := a.Client.CheckFinite(ctx, prompt); err != nil {
				return Answer{}, err
			}
		}
		stillThinking := reply.Thought() && strings.TrimSpace(reply.Visible()) == ""
		// An answer that has neither ended nor given the code may be thinking without saying so, and gets the most.
		hadEnough := granted >= longAnswer && (runsOn || answer.Outcome == evidence.Hit) ||
			runsOn && a.Replies.Endless >= FewReplies
		if !cut || granted == budget || answer.Stuck || hadEnough && !stillThinking {
			answer.endless = cut && (answer.Stuck || granted >= longThought || granted >= ShortAnswer && !stillThinking)
			return answer, nil
		}
	}
}

// digitSeparator is a comma, a point, an apostrophe, a dash or a space of any width, also as LaTeX writes them.
const digitSeparator = `(?:[,.'’_\-\p{Zs}]|\{,\}|\\[, ])`

var (
	// A code may be written in threes, in pairs or digit by digit.
	numberPattern = regexp.MustCompile(strings.ReplaceAll(
		`\b\d{3}~\d{3}\b|\b\d\d(?:~\d\d){2}\b|\b\d(?:~ ?\d){5}\b|\d+`, "~", digitSeparator))
	notDigit = regexp.MustCompile(`\D`)
)

// Score judges what a model said, without its thinking. An answer that offers several of the haystack's codes has
// not told them apart.
// One that was cut off may be running on into further questions, so only its first line with a code counts.
func (h *Haystack) Score(said string, cut bool, needle Needle) evidence.Retrieval {
	offered := map[string]bool{}
	for line := range strings.Lines(said) {
		for _, number := range numberPattern.FindAllString(line, -1) {
			code := notDigit.ReplaceAllString(number, "")
			if slices.ContainsFunc(h.Needles, func(n Needle) bool { return n.Code == code }) {
				offered[code] = true
			}
		}
		if cut && len(offered) > 0 {
			break
		}
	}
	switch {
	case len(offered) == 1 && offered[needle.Code]:
		return evidence.Hit
	case cut:
		return evidence.Truncated
	}
	return evidence.Miss
}

// loops reports whether the last quarter of a text has come twice before. Greedy decoding seldom leaves such a loop.
func loops(text string) bool {
	ending := text[len(text)-len(text)/4:]
	return ending != "" && strings.Count(text, ending) >= 3
}
