package haystack

import (
	"context"
	"errors"
	"fmt"
	"math"

	"census/harness/engine/chat"
	"census/harness/evidence"
)

// Counter gives the length of a prompt in tokens.
type Counter func(ctx context.Context, prompt string) (int, error)

// TooShortError is a length that the needles and the question alone exceed.
type TooShortError struct{ Least int }

func (e *TooShortError) Error() string {
	return fmt.Sprintf("too short: the question and the chat template alone take %d tokens", e.Least)
}

// Fit sizes the filler so that the prompt for the needle has exactly that many tokens.
// A count may cost a prefill, so there are few, and all but the first few change only the
// prompt's end, which a prompt cache makes cheap. For the same reason a later Fit
// keeps the body if it can.
func (h *Haystack) Fit(ctx context.Context, count Counter, needle Needle, tokens int) error {
	f := fitter{target: tokens, measure: func() (int, error) { return count(ctx, h.Prompt(needle)) }}
	for _, size := range []*int{nil, &h.digits, &h.words, &h.tail, &h.body} {
		if size != nil {
			if *size == 0 {
				continue
			}
			*size = 0
		}
		var err error
		if f.have, err = f.measure(); err != nil {
			return err
		}
		if f.have <= tokens {
			break
		}
	}
	if f.have > tokens {
		return &TooShortError{f.have}
	}
	const leanBytesPerToken = 1 // so that the first try is short, and never past the context
	perToken, err := f.grow(&h.body, leanBytesPerToken, max(8, tokens/50))
	for _, part := range []struct {
		size     *int
		perToken float64
		slack    int
	}{{&h.tail, perToken, 8}, {&h.words, 1, 0}, {&h.digits, 1, 0}} {
		if err == nil {
			_, err = f.grow(part.size, part.perToken, part.slack)
		}
	}
	if err == nil && f.have != tokens {
		return Miscounted(tokens, f.have)
	}
	return err
}

// Miscounted is the problem of a server that does not take a prompt at its full length.
func Miscounted(want, got int) *evidence.Problem {
	return evidence.Problemf(evidence.CauseBadInput, "the server counts %d tokens in a prompt meant to have %d",
		got, want).
		Then("it probably cuts prompts that are past its context; serve a longer context, or ask for less")
}

type fitter struct {
	measure      func() (int, error)
	target, have int
}

// grow raises one size until the prompt is at most slack tokens short, or no size
// would do. It interpolates, and returns the size that one token took.
func (f *fitter) grow(size *int, perToken float64, slack int) (float64, error) {
	const maxTries, maxRefusals = 16, 3
	low, high, refusals := *size, math.MaxInt, 0
	for try := 0; f.have < f.target-slack && low+1 < high && try < maxTries; try++ {
		*size = low + max(1, int(float64(f.target-slack/2-f.have)*perToken))
		if *size >= high {
			*size = (low + high) / 2
		}
		got, err := f.measure()
		if refusal, ok := errors.AsType[*chat.Refusal](err); ok && refusal.TooLong && refusals < maxRefusals {
			high, refusals = *size, refusals+1 // this try may have overshot a length that fits
			continue
		}
		const noise = 32 // in tokens; a step this small may well add none
		switch step := float64(*size - low); {
		case err != nil:
			return 0, err
		case got > f.have:
			perToken = min(step/float64(got-f.have), maxBytesPerToken)
		case step > noise*maxBytesPerToken:
			return 0, Miscounted(f.target, got)
		}
		if got > f.target {
			high = *size
		} else {
			low, f.have = *size, got
		}
	}
	*size = low
	return perToken, nil
}

// maxBytesPerToken bounds an estimate, so that a server that cuts prompts is not sent ever longer ones.
const maxBytesPerToken = 16
