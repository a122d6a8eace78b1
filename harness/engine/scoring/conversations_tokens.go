package scoring

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
)

// Tokenizer is the reference's chat template and tokenizer, as its engine applies them.
type Tokenizer interface {
	// Render leaves the last message closed. It returns ErrRefused for a conversation that the template does not take.
	Render(ctx context.Context, messages []map[string]any, tools []any) (string, error)
	// Cut gives the tokens of a rendered text, with its special tokens parsed.
	Cut(ctx context.Context, text string) ([]int32, error)
}

// ErrRefused is a conversation that a chat template does not take.
var ErrRefused = errors.New("the chat template refused the conversation")

// standIn replaces an answer to show where the template puts it. It is a private-use character.
const standIn = "\ue000"

// Chat is a corpus of conversations.
type Chat struct{ conversations []conversation }

// ReadChat needs no engine, so that a bad corpus is reported before a model loads.
func ReadChat(text []byte) (Chat, error) {
	conversations, err := parseConversations(text)
	return Chat{conversations}, err
}

// Tokenize gives the sequences of the conversations that a request picks.
func (c Chat) Tokenize(
	ctx context.Context, tokenizer Tokenizer, request kl.Request, recorder engine.Recorder,
) (sequences []dump.Sequence, err error) {
	picked := kl.Spread(len(c.conversations), request.Windows)
	sequences = make([]dump.Sequence, len(picked))
	for done, i := range picked {
		recorder.Progress("rendering", int64(done), int64(len(picked)))
		one := c.conversations[i]
		if sequences[done], err = one.tokenize(ctx, tokenizer); err != nil {
			return nil, err
		}
		if length := len(sequences[done].Tokens); request.Context > 0 && length > request.Context {
			fault := fmt.Sprintf("has %d tokens, past the model's trained context of %d", length, request.Context)
			return nil, badConversation(one.line, fault).Then("shorten that conversation, or remove it")
		}
	}
	return sequences, nil
}

// tokenize marks each answer's tokens, and the one after them that ends the turn.
func (c conversation) tokenize(ctx context.Context, tokenizer Tokenizer) (dump.Sequence, error) {
	asker := asker{tokenizer: tokenizer, conversation: c}
	text := asker.render(ctx, c.Messages)
	tokens := asker.cut(ctx, text)
	scored, length := make([]bool, len(tokens)), 0
	for _, answer := range c.answers {
		// A template may trim or rework an answer, so its place is where another would make a difference.
		messages := slices.Clone(c.Messages)
		messages[answer] = maps.Clone(messages[answer])
		messages[answer]["content"] = standIn
		start, end := difference(text, asker.render(ctx, messages))
		if start == end {
			continue
		}
		first, last := sharedPrefix(tokens, asker.cut(ctx, text[:start])), sharedPrefix(tokens, asker.cut(ctx, text[:end]))
		for i := max(first, 1); i <= last && i < len(tokens); i++ {
			scored[i], length = true, max(length, i+1)
		}
	}
	if asker.err == nil && length == 0 {
		asker.err = badConversation(c.line, "has no answer left once the chat template has rendered it").Then("remove that conversation")
	}
	return dump.Sequence{Tokens: tokens[:length], Scored: scored[:length]}, asker.err
}

// difference is the span of text, in whole characters, that is not the same in other.
func difference(text, other string) (start, end int) {
	start, end = sharedPrefix([]byte(text), []byte(other)), len(text)
	for start > 0 && start < len(text) && !utf8.RuneStart(text[start]) {
		start--
	}
	for rest := len(other); end > start && rest > start && text[end-1] == other[rest-1]; rest-- {
		end--
	}
	for end < len(text) && !utf8.RuneStart(text[end]) {
		end++
	}
	return start, end
}

func sharedPrefix[T comparable](a, b []T) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// asker asks the tokenizer about one conversation, and keeps the first error.
type asker struct {
	tokenizer Tokenizer
	conversation
	err error
}

func (a *asker) render(ctx context.Context, messages []map[string]any) (text string) {
	if a.err == nil {
		text, a.err = a.tokenizer.Render(ctx, messages, a.Tools)
		a.nameLine()
	}
	return text
}

func (a *asker) cut(ctx context.Context, text string) (tokens []int32) {
	if a.err == nil {
		tokens, a.err = a.tokenizer.Cut(ctx, text)
		a.nameLine()
	}
	return tokens
}

func (a *asker) nameLine() {
	if errors.Is(a.err, ErrRefused) {
		a.err = evidence.Problemf(evidence.CauseBadInput, "the chat template refused line %d of the chat corpus", a.line).
			Then("check that its roles come in an order that the reference's chat template takes; the stored log has the reason")
	}
}
