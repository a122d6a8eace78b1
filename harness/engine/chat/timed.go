package chat

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"
)

// TimedReply is a reply with the client's own account of when it came.
type TimedReply struct {
	Reply
	// Total is the wait for all of it.
	Total time.Duration
	// FirstText and LastText are the waits for the first and the last piece that held text. They are zero without a
	// stream.
	FirstText, LastText time.Duration
}

// AskTimed is Ask for a measure of speed. As far as a request can, it turns the prompt cache off
// and has the model write all of maxTokens.
func (c *Client) AskTimed(ctx context.Context, prompt string, maxTokens int) (TimedReply, error) {
	body := Body{"max_tokens": maxTokens}
	if c.Llama {
		body["cache_prompt"] = false
	}
	if maxTokens == 1 || c.unstreamed {
		return c.askTimed(ctx, prompt, body)
	}
	body["ignore_eos"], body["stream"], body["stream_options"] = true, true, Body{"include_usage": true}
	timed, err := c.askTimed(ctx, prompt, body)
	if refusal, refused := errors.AsType[*Refusal](err); refused && c.Llama && refusal.Status == http.StatusOK {
		// Past its end a model may write what is not UTF-8, and llama-server then breaks off the stream.
		delete(body, "ignore_eos")
		return c.askTimed(ctx, prompt, body)
	}
	if c.Llama || !mayBeAboutTheRequest(err) {
		return timed, err
	}
	c.unstreamed = true
	return c.AskTimed(ctx, prompt, maxTokens)
}

// mayBeAboutTheRequest reports whether a plainer request could succeed where this one failed.
func mayBeAboutTheRequest(err error) bool {
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		return !refusal.TooLong &&
			(refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusUnprocessableEntity)
	}
	return errors.Is(err, errNoUsage)
}

func (c *Client) askTimed(ctx context.Context, prompt string, body Body) (timed TimedReply, err error) {
	type arrival struct {
		after time.Duration
		end   int
	}
	var stream []byte
	var arrivals []arrival
	var started time.Time
	c.attempted = func() { started, stream, arrivals = time.Now(), nil, nil }
	c.arrived = func(piece []byte) {
		stream = append(stream, piece...)
		arrivals = append(arrivals, arrival{time.Since(started), len(stream)})
	}
	defer func() { c.attempted, c.arrived = nil, nil }()
	timed.Reply, err = c.ask(ctx, prompt, body)
	timed.Total = time.Since(started)
	if err != nil || !timed.Streamed {
		return timed, err
	}
	// The events are read only now, so that census takes no processor time from the server.
	end := 0
	for line := range bytes.Lines(stream) {
		end += len(line)
		for arrivals[0].end < end {
			arrivals = arrivals[1:]
		}
		if event, err := ParseReply(line); err == nil && event.Text+event.Reasoning != "" {
			if timed.FirstText == 0 {
				timed.FirstText = arrivals[0].after
			}
			timed.LastText = arrivals[0].after
		}
	}
	return timed, nil
}
