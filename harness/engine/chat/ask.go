package chat

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"regexp"

	"census/harness/evidence"
)

// Refusal is a server's answer that it will not, or could not, serve a request.
type Refusal struct {
	Status int
	// TooLong marks a prompt past the server's context.
	TooLong bool
	Problem *evidence.Problem
}

func (r *Refusal) Error() string { return r.Problem.Error() }
func (r *Refusal) Unwrap() error { return r.Problem }

// These follow the messages of llama-server, vLLM and halogen.
var (
	tooLong = regexp.MustCompile(
		`(?i)context[ _](size|length|window)|does not fit|too (long|large)|max(imum)?[ _]model[ _]len|exceeds.*context`)
	rateLimit   = regexp.MustCompile(`(?i)rate.?limit|tokens per (min|day)`)
	outOfMemory = regexp.MustCompile(`(?i)out ?of ?(device ?)?memory|failed to allocate|bad_alloc`)
)

// logReply writes the end of a reply to the job's private log, and returns that excerpt.
func (c *Client) logReply(event string, response Response) string {
	const excerptBytes = 600
	excerpt := c.Redact(string(response.Body))
	excerpt = excerpt[max(0, len(excerpt)-excerptBytes):]
	_, _ = c.session.Write([]byte(event + ": " + excerpt + "\n")) // the recorder reports its own failures
	return excerpt
}

// refuse keeps the server's words out of the stored message, since they may quote the prompt.
func (c *Client) refuse(response Response) *Refusal {
	refusal := &Refusal{Status: response.Status}
	switch {
	case response.Status == http.StatusUnauthorized || response.Status == http.StatusForbidden:
		refusal.Problem = evidence.Problemf(evidence.CausePermission, "the server answered %d", response.Status).
			Then("set server.api_key to a key that it takes")
	case response.Status == http.StatusTooManyRequests || rateLimit.Match(response.Body):
		refusal.Status = http.StatusTooManyRequests // some services send 413 for a limit on tokens per minute
		refusal.Problem = evidence.Problemf(evidence.CauseOther, "the server's rate limit or quota refused a request").
			Then("run again later; a limit on tokens per minute must be above the longest prompt")
	case outOfMemory.Match(response.Body):
		refusal.Problem = evidence.Problemf(evidence.CauseOutOfMemory, "the server ran out of memory").
			Then("free some memory, or use a shorter context")
	case response.Status == http.StatusRequestEntityTooLarge || tooLong.Match(response.Body):
		refusal.TooLong = true
		refusal.Problem = evidence.Problemf(evidence.CauseBadInput, "the server refused a prompt as past its context").
			Then("use a shorter one, or serve a longer context")
	default:
		refusal.Problem = evidence.Problemf(evidence.CauseOther,
			"the server failed a request to %s for the model %q (status %d)",
			ChatPath, c.Model, response.Status).Then("its answer is in the log stored with this result")
	}
	refusal.Problem.Excerpt = c.logReply("the server refused a request", response)
	return refusal
}

var errNoUsage = notOpenAI("%s gives no usage.prompt_tokens, so a prompt's length cannot be known", ChatPath)

// Ask sends one user message through the chat template and decodes greedily. The reply has a Usage,
// and its Finish is Stopped or OutOfTokens. If the server answers with an error, that is a *Refusal.
func (c *Client) Ask(ctx context.Context, prompt string, maxTokens int) (Reply, error) {
	return c.ask(ctx, prompt, Body{"max_tokens": maxTokens})
}

// CheckFinite returns a problem if the model's prediction after the prompt is NaN. Only
// llama-server shows that, as a null probability; it samples from such a prediction without a word.
func (c *Client) CheckFinite(ctx context.Context, prompt string) error {
	if !c.Llama {
		return nil
	}
	response, err := c.Do(ctx,
		Post(ChatPath, c.greedy(prompt, Body{"max_tokens": 1, "logprobs": true, "top_logprobs": 1})))
	if response.OK() && bytes.Contains(response.Body, []byte(`"logprob":null`)) {
		return evidence.Problemf(evidence.CauseNotFinite, "the model's predictions are NaN").
			Then("run `census run verify`; if the weights are sound, suspect the back end")
	}
	return err
}

func (c *Client) greedy(prompt string, body Body) Body {
	body["model"], body["messages"], body["temperature"] = c.Model, UserMessage(prompt), 0
	c.WithoutThinking(body)
	return body
}

func (c *Client) ask(ctx context.Context, prompt string, body Body) (Reply, error) {
	if c.Llama { // a stream of progress keeps a long prefill from looking like a stall
		body["stream"], body["return_progress"], body["stream_options"] = true, true, Body{"include_usage": true}
	}
	response, err := c.Do(ctx, Post(ChatPath, c.greedy(prompt, body)))
	if err != nil {
		return Reply{}, err
	}
	reply, err := ParseReply(response.Body)
	if response.OK() {
		if err := c.CheckModel(reply.Model); err != nil {
			return Reply{}, err
		}
	}
	switch {
	case response.OK() && reply.Finish != "" && Ending(reply.Finish) == "":
		return Reply{}, c.cutOff(reply.Finish, response)
	case !response.OK() || errors.Is(err, ErrBrokeOff):
		return Reply{}, c.refuse(response)
	case err != nil:
		return Reply{}, notOpenAI("%s: %v", ChatPath, err)
	case reply.Finish == "":
		return Reply{}, notOpenAI("a reply from %s ends with no finish_reason", ChatPath)
	case reply.Usage == nil || reply.Usage.Prompt <= 0:
		return Reply{}, errNoUsage
	}
	reply.Finish = Ending(reply.Finish)
	return reply, nil
}

// UserMessage is a conversation of one turn.
func UserMessage(text string) []Body { return []Body{{"role": "user", "content": text}} }

// WithoutThinking asks a model that can answer at once to do so, in halogen's words and in those of most others.
func (c *Client) WithoutThinking(body Body) {
	body["enable_thinking"], body["chat_template_kwargs"] = false, Body{"enable_thinking": false}
	if c.ollama { // which heeds only this, and other servers may refuse it
		body["reasoning_effort"] = "none"
	}
}
