package haystack

import (
	"context"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/engine/chat"
	"census/harness/evidence"
)

var pieces = regexp.MustCompile(`\d| ?[a-zA-Z]{1,4}|\s+|.`)

var tokenizers = map[string]func(string) int{
	"bytes":      func(text string) int { return len(text) },
	"words":      func(text string) int { return len(strings.Fields(text)) },
	"pieces":     func(text string) int { return len(pieces.FindAllStringIndex(text, -1)) },
	"estimate":   func(text string) int { return len(text) / 4 },
	"wide space": func(text string) int { return len(text) + 2*strings.Count(text, " ") },
}

func TestFitIsExactForAnyTokenizerAndText(t *testing.T) {
	fillers := map[string]string{
		"prose":   Prose(6000),
		"short":   "A short text that must go round. ",
		"chinese": strings.Repeat("山高水长，风轻云淡。\n春眠不觉晓🙂", 500),
		"uneven":  Prose(1000) + strings.Repeat("1 2 3 4 ", 500) + strings.Repeat("extraordinarily ", 300),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for tokenizer, count := range tokenizers {
		for name, filler := range fillers {
			for range 8 {
				depth := 600 + random.IntN(5000)
				h := New(filler, random.Uint64(), 0.5, 1, 0)
				for _, needle := range h.Needles {
					counter := func(_ context.Context, prompt string) (int, error) { return count(prompt), nil }
					require.NoError(t, h.Fit(t.Context(), counter, needle, depth), "%s on %s", tokenizer, name)
					prompt := h.Prompt(needle)
					require.Equal(t, depth, count(prompt))
					require.True(t, utf8.ValidString(prompt))
					require.Equal(t, 1, strings.Count(prompt, needle.Door+" door is "+needle.Code))
				}
			}
		}
	}
}

func TestFitIsExactWherePaddingWouldSplitARunOfWhiteSpace(t *testing.T) {
	counter := func(_ context.Context, prompt string) (int, error) { return tokenizers["pieces"](prompt), nil }
	for extra := range 300 {
		h := New(strings.Repeat("a line\n", 50), 1, 1)
		bare := tokenizers["pieces"](h.Prompt(h.Needles[0]))
		require.NoError(t, h.Fit(t.Context(), counter, h.Needles[0], bare+extra))
	}
}

func TestNeedlesLieAtTheirPositions(t *testing.T) {
	h := New(Prose(9000), 3, 0.95, 0.05, 0.5)
	counts := 0
	counter := func(_ context.Context, prompt string) (int, error) {
		counts++
		return tokenizers["pieces"](prompt), nil
	}
	require.NoError(t, h.Fit(t.Context(), counter, h.Needles[0], 8192))
	assert.LessOrEqual(t, counts, 8, "each count may cost a prefill")
	prompt := h.Prompt(h.Needles[0])
	for _, needle := range h.Needles {
		assert.InDelta(t, needle.Position, float64(strings.Index(prompt, needle.Code))/float64(len(prompt)), 0.03)
	}
}

func TestFitRefitsForALongerQuestion(t *testing.T) {
	h := New(Prose(2000), 3, 0.1, 0.5)
	count := func(prompt string) int { return tokenizers["words"](prompt) + 3*strings.Count(prompt, "black door?") }
	for _, needle := range h.Needles {
		require.NoError(t,
			h.Fit(t.Context(), func(_ context.Context, p string) (int, error) { return count(p), nil }, needle, 1000))
		assert.Equal(t, 1000, count(h.Prompt(needle)))
	}
}

func TestScore(t *testing.T) {
	for _, c := range []struct {
		reply chat.Reply
		want  evidence.Retrieval
	}{
		{chat.Reply{Text: "The code is **123456**.", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "123,456", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: `$\boxed{123{,}456}$`, Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: `123\,456`, Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "123\u202f456", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "It is 1 2 3 4 5 6.", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "12-34-56", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "1. 123456", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "123{,}456 or 654{,}321", Finish: "stop"}, evidence.Miss},
		{chat.Reply{Text: "code123456 and then", Finish: "length"}, evidence.Hit},
		{chat.Reply{Text: "<think>654321?</think>123456", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "123456, of 7 doors", Finish: "stop"}, evidence.Hit},
		{chat.Reply{Text: "123456\nAnd the black door?\n654321", Finish: "length"}, evidence.Hit},
		{chat.Reply{Text: "123456 654321 111111", Finish: "stop"}, evidence.Miss},
		{chat.Reply{Text: "green: 123456\nblack: 654321", Finish: "stop"}, evidence.Miss},
		{chat.Reply{Text: "123456 or 654321 or", Finish: "length"}, evidence.Truncated},
		{chat.Reply{Text: "1234567", Finish: "stop"}, evidence.Miss},
		{chat.Reply{Text: "", Finish: "stop"}, evidence.Miss},
		{chat.Reply{Text: "maybe 123456</think>654321", Finish: "stop"}, evidence.Miss},
		{chat.Reply{Text: "<think>maybe 123456", Finish: "length"}, evidence.Truncated},
		{chat.Reply{Reasoning: "maybe 123456", Finish: "length"}, evidence.Truncated},
	} {
		h := Haystack{Needles: []Needle{{Code: "123456"}, {Code: "654321"}, {Code: "111111"}}}
		assert.Equal(t, c.want, h.Score(c.reply.Visible(), c.reply.Finish == chat.OutOfTokens, h.Needles[0]), "%+v",
			c.reply)
	}
}
