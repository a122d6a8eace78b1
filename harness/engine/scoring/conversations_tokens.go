package scoring

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
)

// Tokenizer is the reference's chat template and tokenizer.
type Tokenizer = engine.Tokenizer

// ErrRefused is a conversation that a chat template does not take.
var ErrRefused = errors.New("the chat template refused the conversation")

// Chat is a corpus of conversations.
type Chat struct {
	conversations []conversation
	// unanswered are the lines of those that were left out, since they have nothing to score.
	unanswered []int
}

// ReadChat needs no engine, so that a bad corpus is reported before a model loads.
func ReadChat(text []byte) (Chat, error) {
	conversations, err := parseConversations(text)
	if err != nil {
		return Chat{}, err
	}
	var chat Chat
	for _, c := range conversations {
		if len(c.answers) > 0 {
			chat.conversations = append(chat.conversations, c)
		} else {
			chat.unanswered = append(chat.unanswered, c.line)
		}
	}
	if len(chat.conversations) == 0 {
		return Chat{}, nothingToScore("has no assistant message with text")
	}
	return chat, nil
}

func nothingToScore(why string) error {
	return evidence.Problemf(evidence.CauseBadInput, "the chat corpus %s, so there is nothing to score", why).
		Then(`use conversations in which the role "assistant" answers`)
}

// ComposerOf gives what makes the sequences of a reference's pass with Chat set: the request's own
// composer, or its chat corpus.
func ComposerOf(
	request engine.ScoreRequest,
	text []byte,
	pass kl.Request,
	recorder engine.Recorder,
) (engine.Composer, error) {
	if request.Compose != nil {
		return request.Compose, nil
	}
	corpus, err := ReadChat(text)
	return func(ctx context.Context, tokenizer Tokenizer, limit int) ([]dump.Sequence, error) {
		pass.Context = limit
		return corpus.Tokenize(ctx, tokenizer, pass, recorder)
	}, err
}

// Tokenize gives the sequences of the conversations that a request picks.
func (c Chat) Tokenize(
	ctx context.Context, tokenizer Tokenizer, request kl.Request, recorder engine.Recorder,
) (sequences []dump.Sequence, _ error) {
	picked, skipped := kl.Spread(len(c.conversations), request.Windows), slices.Clone(c.unanswered)
	for done, i := range picked {
		recorder.Progress("rendering", int64(done), int64(len(picked)))
		one := c.conversations[i]
		sequence, err := one.tokenize(ctx, tokenizer)
		switch length := len(sequence.Tokens); {
		case err != nil:
			return nil, err
		case length == 0:
			skipped = append(skipped, one.line)
		case request.Context > 0 && length > request.Context:
			fault := fmt.Sprintf("has %d tokens, past the model's trained context of %d", length, request.Context)
			return nil, badConversation(one.line, fault).Then("shorten that conversation, or remove it")
		default:
			sequences = append(sequences, sequence)
		}
	}
	if len(sequences) == 0 {
		return nil, nothingToScore("has no answer left once the chat template has rendered it")
	}
	if i := slices.IndexFunc(c.conversations, conversation.hasOddRole); i >= 0 {
		recorder.Noticef(`line %d of the chat corpus has an unusual role; only the messages of "assistant" are scored`,
			c.conversations[i].line)
	}
	if len(skipped) > 0 {
		recorder.Noticef("skipped %d of %d conversations, which have no answer to score; the first is on line %d",
			len(skipped), len(c.conversations)+len(c.unanswered), slices.Min(skipped))
	}
	return sequences, nil
}

// tokenize marks each answer's tokens, and the one after them that ends the turn.
func (c conversation) tokenize(ctx context.Context, tokenizer Tokenizer) (dump.Sequence, error) {
	asker := asker{tokenizer: tokenizer, conversation: c}
	text := asker.render(ctx, c.Messages)
	tokens := asker.cut(ctx, text)
	scored, length := make([]bool, len(tokens)), 0
	var offsets []int
	for span := range slices.Chunk(asker.findAnswers(ctx, text, c.answers), 2) {
		if span[0] != span[1] {
			offsets = append(offsets, span...)
		}
	}
	for span := range slices.Chunk(asker.tokensBefore(ctx, text, tokens, offsets), 2) {
		for i := max(span[0], 1); i <= span[1] && i < len(tokens); i++ {
			scored[i], length = true, max(length, i+1)
		}
	}
	return dump.Sequence{Tokens: tokens[:length], Scored: scored[:length]}, asker.err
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
		a.err = evidence.Problemf(evidence.CauseBadInput, "the chat template refused line %d of the chat corpus",
			a.line).
			Then("check that its roles come in an order that the reference's chat template takes; " +
				"the stored log has the reason")
	}
}
