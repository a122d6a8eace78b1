package scoring

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wordTokenizer is a stand-in with the habits of real ones: it starts a text with a token, joins a space
// to the next word, trims answers, and drops the thinking from all but the last. It counts the bytes that it handles.
type wordTokenizer struct {
	bytes int
	// byPosition makes tokens depend on where the text starts, as no real tokenizer's do.
	byPosition bool
}

var word = regexp.MustCompile(`(?s)<end>| ?\w+|\n+|.`)

func (w *wordTokenizer) Render(_ context.Context, messages []map[string]any, _ []any) (string, error) {
	var text strings.Builder
	for i, message := range messages {
		thought, answer, thinks := strings.Cut(message["content"].(string), "</think>")
		if !thinks {
			thought, answer = "", thought
		}
		if i == len(messages)-1 {
			answer = "<think>" + thought + "</think>" + answer
		}
		fmt.Fprintf(&text, "%s: %s<end>\n", message["role"], strings.TrimSpace(answer))
	}
	w.bytes += text.Len()
	return text.String(), nil
}

func (w *wordTokenizer) Cut(_ context.Context, text string) ([]int32, error) {
	w.bytes += len(text)
	tokens := []int32{1}
	for i, piece := range word.FindAllString(text, -1) {
		if w.byPosition {
			piece += fmt.Sprint(i)
		}
		tokens = append(tokens, int32(crc32.ChecksumIEEE([]byte(piece))))
	}
	return tokens, nil
}

func conversationOf(t *testing.T, turns int, answer func() string) conversation {
	var r record
	for range turns {
		r.Messages = append(r.Messages,
			map[string]any{"role": "user", "content": "Hi"}, map[string]any{"role": "assistant", "content": answer()})
	}
	c, fault := r.normalise()
	require.Empty(t, fault)
	return c
}

func TestAllAnswersAtOnceGiveWhatEachGivesAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	answers := []string{"Hi", " padded\n", " ", "é!", "hm</think>Yes", "a<end>\nuser: Hi<end>\nassistant: b",
		"x" + standIn + "y"}
	for round := range 60 {
		kinds := 1 + round%len(answers)
		c := conversationOf(t, 1+random.IntN(40), func() string { return answers[random.IntN(kinds)] })
		tokenizer := &wordTokenizer{byPosition: round%5 == 0}
		together, err := c.tokenize(t.Context(), tokenizer)
		require.NoError(t, err)

		want := []bool{}
		for _, answer := range c.answers {
			one := c
			one.answers = []int{answer}
			alone, err := one.tokenize(t.Context(), tokenizer)
			require.NoError(t, err)
			want = append(want, make([]bool, max(0, len(alone.Scored)-len(want)))...)
			for i, scored := range alone.Scored {
				want[i] = want[i] || scored
			}
		}
		require.Equal(t, want, together.Scored, "round %d", round)
	}
}

func TestWorkGrowsWithTheLengthOfAConversation(t *testing.T) {
	work := func(turns int) float64 {
		tokenizer := new(wordTokenizer)
		_, err := conversationOf(t, turns, func() string { return "Hello there." }).tokenize(t.Context(), tokenizer)
		require.NoError(t, err)
		return float64(tokenizer.bytes)
	}
	assert.InDelta(t, 4, work(800)/work(200), 0.2)
}
