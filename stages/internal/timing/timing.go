// Package timing times a server's prefill and decoding, on prompts that no cache has seen.
package timing

import (
	"context"
	"fmt"
	"math/rand/v2"

	"census/harness/engine/chat"
	"census/stages/internal/haystack"
)

// The clocks that a sample may be taken by.
const (
	ServerClock = "server"
	ClientClock = "client"
)

// leastTokens is the shortest reply from which a rate of decoding is taken.
const leastTokens = 8

// Sample is one timed prompt. A rate is in tokens per second, and zero where it could not be seen.
type Sample struct {
	PrefillSeconds, PrefillRate, DecodeRate float64
	Clock                                   string
}

// Timer sends one haystack again and again, each time with another opening.
type Timer struct {
	client   *chat.Client
	haystack *haystack.Haystack
	needle   haystack.Needle
	labels   *rand.Rand
}

// New gives the haystack a label, so call it before Fit. A server that census started gets labels that follow from
// seed.
func New(client *chat.Client, h *haystack.Haystack, needle haystack.Needle, seed uint64) *Timer {
	if client.Endpoint.Process == nil {
		seed = rand.Uint64() // A running server may still hold an earlier run's prompts.
	}
	t := &Timer{client, h, needle, rand.New(rand.NewPCG(seed, 1))}
	t.relabel()
	return t
}

// relabel uses lone digits, so that the prompt's length in tokens stays the same.
func (t *Timer) relabel() { t.haystack.Label = fmt.Sprint(" ", t.labels.Perm(10)[:6]) }

func (t *Timer) ask(ctx context.Context, tokens int) (chat.TimedReply, error) {
	t.relabel()
	return t.client.AskTimed(ctx, t.haystack.Prompt(t.needle), tokens)
}

// Take times the prompt and a reply of up to that many tokens.
func (t *Timer) Take(ctx context.Context, tokens int) (Sample, error) {
	reply, err := t.ask(ctx, tokens)
	if err != nil {
		return Sample{}, err
	}
	prefill, decoding, clock := split(reply)
	if prefill == 0 {
		// The reply came in one piece, so a second request must show which part of the wait was the prompt's.
		short, err := t.ask(ctx, 1)
		if err != nil {
			return Sample{}, err
		}
		prefill = short.Total.Seconds()
		decoding = reply.Total.Seconds() - prefill
	}
	sample := Sample{PrefillSeconds: prefill, Clock: clock}
	if read := readAnew(reply.Reply); 2*read >= reply.Usage.Prompt {
		sample.PrefillRate = float64(read) / prefill
	}
	// The first token comes out of the prefill.
	if written := reply.Usage.Completion; written >= leastTokens && decoding > 0 {
		sample.DecodeRate = float64(written-1) / decoding
	}
	return sample, nil
}

// split gives the seconds before and after a reply's first token, or zeros if the reply does not show them.
func split(reply chat.TimedReply) (prefill, decoding float64, clock string) {
	oneToken := reply.Usage.Completion <= 1
	if own := reply.Timings; own != nil && own.Milliseconds > 0 && (oneToken || own.GenerationMilliseconds > 0) {
		return own.Milliseconds / 1000, own.GenerationMilliseconds / 1000, ServerClock
	}
	if oneToken {
		return reply.Total.Seconds(), 0, ClientClock
	}
	// Some servers and proxies hold a stream back and then send it all at once. No model writes this fast.
	const fastest = 20_000
	decoding = (reply.LastText - reply.FirstText).Seconds()
	if decoding*fastest < float64(reply.Usage.Completion) {
		return 0, 0, ClientClock
	}
	return reply.FirstText.Seconds(), decoding, ClientClock
}

// readAnew counts the tokens of the prompt that did not come from a cache, as far as the server says.
func readAnew(reply chat.Reply) int {
	if reply.Timings != nil {
		return reply.Timings.Tokens
	}
	return reply.Usage.Prompt - reply.Usage.Details.Cached
}
