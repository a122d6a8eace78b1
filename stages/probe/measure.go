package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/stage"
	"census/stages/internal/haystack"
	"census/stages/internal/timing"
)

type prober struct {
	server   engine.Server
	settings Settings
}

func (p prober) measure(ctx context.Context, m *stage.Measurement) error {
	details := Details{Lengths: make([]Length, len(p.settings.Lengths))}
	for i, tokens := range p.settings.Lengths {
		details.Lengths[i].Tokens = tokens
	}
	client, loadable, err := p.loadLongest(ctx, m.Session, details.Lengths)
	if err != nil {
		return err
	}
	details.Model, details.LoadSeconds = client.Model, client.Endpoint.LoadTime.Seconds()
	client.Step("planted code", 0, len(loadable))
	if details.Code, err = p.askWithoutFiller(ctx, client); err != nil {
		return err
	}
	for i := range loadable {
		length := &loadable[i]
		client, err := chat.Open(ctx, m.Session, p.server, engine.ServeRequest{Context: length.Tokens})
		if err == nil {
			client.Step(fmt.Sprintf("context %d", length.Tokens), i, len(loadable))
			err = p.try(ctx, client, length)
		}
		if err != nil && !length.reject(ctx, err) {
			return err
		}
		if err != nil && length.Cause != evidence.CauseBadInput && client != nil && client.Endpoint.Process != nil {
			m.Close() // the server may be dying of this length, so the next gets a new one
		}
	}

	m.Result.Checks, m.Result.Metrics = details.checks(), evidence.Metrics{evidence.ChecksFailed: 0}
	m.Result.Details, err = json.Marshal(details)
	if err != nil || details.Code.Outcome != evidence.Miss {
		return err
	}
	m.Result.Metrics[evidence.ChecksFailed] = 1
	return evidence.Problemf(evidence.CauseChecksFailed, "the checkpoint did not repeat a code from a two-line prompt").
		Then("check its chat template, and that it is an instruction-tuned model")
}

// loadLongest loads the server once for all the lengths that it can hold, and rejects the others.
func (p prober) loadLongest(ctx context.Context, s *engine.Session, lengths []Length) (*chat.Client, []Length, error) {
	for i := range slices.Backward(lengths) {
		client, err := chat.Open(ctx, s, p.server, engine.ServeRequest{Context: lengths[i].Tokens})
		if err == nil {
			return client, lengths[:i+1], nil
		}
		if !dependsOnLength(err) || !lengths[i].reject(ctx, err) {
			return nil, nil, err
		}
	}
	const shortPrompt = 256
	client, err := chat.Open(ctx, s, p.server, engine.ServeRequest{Spare: shortPrompt + int(p.settings.MaxTokens)})
	return client, nil, err
}

// dependsOnLength reports whether a load that failed might work with less context.
// Any kill counts, since rootless podman cannot tell the kernel's out-of-memory killer from another.
func dependsOnLength(err error) bool {
	exit, exited := errors.AsType[*engine.ExitError](err)
	return errors.As(err, new(*engine.ContextError)) ||
		exited && (exit.Problem.Cause == evidence.CauseOutOfMemory || exit.Code == engine.ExitKilled)
}

// reject records an error that is a finding about this length, and reports whether it is one.
func (l *Length) reject(ctx context.Context, err error) bool {
	*l = Length{Tokens: l.Tokens, Cause: evidence.CauseBadInput, Reason: err.Error()}
	problem, ok := errors.AsType[*evidence.Problem](err)
	if !ok {
		return errors.As(err, new(*engine.ContextError)) || errors.As(err, new(*haystack.TooShortError))
	}
	l.Cause, l.Reason = problem.Cause, problem.Message
	if refusal, refused := errors.AsType[*chat.Refusal](err); refused {
		return problem.Cause != evidence.CausePermission && refusal.Status != http.StatusTooManyRequests
	}
	if problem.Cause == evidence.CauseDiskFull {
		return false
	}
	died := errors.As(err, new(*engine.ExitError)) || errors.As(err, new(*chat.NoReply))
	return ctx.Err() == nil && (died || problem.Cause == evidence.CauseBadInput)
}

func (p prober) askWithoutFiller(ctx context.Context, client *chat.Client) (Retrieval, error) {
	h, budget := haystack.New("", 0, 0), int(p.settings.MaxTokens)
	if client.Context > 0 {
		budget = min(budget, client.Context/2)
	}
	answer, err := (&haystack.Asker{Client: client}).Ask(ctx, h, h.Needles[0], budget)
	return retrievalOf(answer, h.Needles[0]), err
}

// retrievalOf takes a loop for a miss. A broken checkpoint seldom ends its reply, and must not pass as inconclusive.
func retrievalOf(answer haystack.Answer, needle haystack.Needle) Retrieval {
	if answer.Stuck && answer.Outcome != evidence.Hit {
		answer.Outcome = evidence.Miss
	}
	return Retrieval{answer.Outcome, needle.Code, answer.Text}
}

func (p prober) try(ctx context.Context, client *chat.Client, length *Length) error {
	budget := min(int(p.settings.MaxTokens), length.Tokens/4)
	length.PromptTokens = length.Tokens - budget
	h := haystack.New(haystack.Prose(length.Tokens), uint64(length.Tokens), 0.5)
	needle := h.Needles[0]

	timer := timing.New(client, h, needle, uint64(length.Tokens))
	if err := h.Fit(ctx, client.Count, needle, length.PromptTokens); err != nil {
		return err
	}
	var speeds []float64
	for range p.settings.Repeats {
		sample, err := timer.Take(ctx, 1)
		if err != nil {
			return err
		}
		if sample.PrefillRate > 0 {
			length.PrefillSeconds, length.Clock = append(length.PrefillSeconds, sample.PrefillSeconds), sample.Clock
			speeds = append(speeds, sample.PrefillRate)
		}
	}
	answer, err := (&haystack.Asker{Client: client}).AskAt(ctx, h, needle, length.PromptTokens, budget)
	if err != nil {
		return err
	}
	length.Accepted, length.Retrieval = true, retrievalOf(answer, needle)
	length.ServedContext = client.Context
	length.CacheBytes = client.Endpoint.CacheBytes
	length.PeakBytes = client.Endpoint.PeakBytes()
	if len(speeds) > 0 {
		length.TokensPerSecond = median(speeds)
	}
	return nil
}
