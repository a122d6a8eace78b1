package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"strings"
)

// The routes that generate text.
const (
	ChatPath       = "/v1/chat/completions"
	CompletionPath = "/v1/completions"
)

// Reply is the first choice of a generation on either route, streamed or not.
type Reply struct {
	Model string
	Text  string
	// Reasoning is the thinking that the server kept apart from Text.
	Reasoning string
	// Finish is the finish_reason. ParseReply keeps the server's spelling, and Ask gives its Ending.
	Finish string
	// Usage and Timings are nil where the server gives none.
	Usage   *Usage
	Timings *Timings
	// Streamed marks server-sent events, and Done that the last of them was [DONE].
	Streamed, Done bool
}

// Usage is a server's own count of tokens.
type Usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// Timings are llama-server's account of a request. Tokens leaves out those that were cached.
type Timings struct {
	Tokens       int     `json:"prompt_n"`
	Milliseconds float64 `json:"prompt_ms"`
	// GenerationMilliseconds run from the first token of the reply to the last.
	GenerationMilliseconds float64 `json:"predicted_ms"`
}

type message struct {
	Content          string `json:"content"`
	ReasoningContent string `json:"reasoning_content"`
	Reasoning        string `json:"reasoning"`
}

// chunk is a whole reply or one event of a stream.
type chunk struct {
	Model   string
	Choices []struct {
		Text           string
		Message, Delta message
		Finish         string `json:"finish_reason"`
	}
	Usage   *Usage
	Timings *Timings
	Error   any
}

// ErrBrokeOff is a reply that began well and went on with an error.
var ErrBrokeOff = errors.New("the reply holds an error")

// ParseReply reads the body of a 200 reply. With ErrBrokeOff, the reply holds only the finish_reason of the error.
func ParseReply(body []byte) (Reply, error) {
	var reply Reply
	events := [][]byte{body}
	reply.Streamed = !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{"))
	if reply.Streamed {
		events, reply.Done = splitEvents(body)
	}
	var text, reasoning strings.Builder
	chose := false
	for _, event := range events {
		var part chunk
		if err := json.Unmarshal(event, &part); err != nil {
			return Reply{}, errors.New("the reply is not the JSON of a generation")
		}
		if part.Error != nil {
			var broken Reply
			if len(part.Choices) > 0 {
				broken.Finish = part.Choices[0].Finish
			}
			return broken, ErrBrokeOff
		}
		reply.Model = cmp.Or(part.Model, reply.Model)
		reply.Usage, reply.Timings = cmp.Or(part.Usage, reply.Usage), cmp.Or(part.Timings, reply.Timings)
		if len(part.Choices) > 0 {
			choice := part.Choices[0]
			said := cmp.Or(choice.Message, choice.Delta)
			text.WriteString(cmp.Or(said.Content, choice.Text))
			reasoning.WriteString(cmp.Or(said.ReasoningContent, said.Reasoning))
			reply.Finish, chose = cmp.Or(choice.Finish, reply.Finish), true
		}
	}
	if !chose {
		return Reply{}, errors.New("the reply holds no choice")
	}
	reply.Text, reply.Reasoning = text.String(), reasoning.String()
	return reply, nil
}

// splitEvents takes one line for an event, as OpenAI's servers write them.
func splitEvents(stream []byte) (events [][]byte, done bool) {
	for line := range bytes.Lines(stream) {
		field, data, _ := bytes.Cut(line, []byte(":"))
		data = bytes.TrimSpace(data)
		switch string(field) {
		case "error": // as older builds of llama-server send it
			events = append(events, []byte(`{"error":true}`))
		case "data":
			done = string(data) == "[DONE]"
			if !done {
				events = append(events, data)
			}
		}
	}
	return events, done
}

// Visible is the answer without any thinking that the server left in the text.
// It is empty while the model still thinks.
func (r Reply) Visible() string {
	const opening, closing = "<think>", "</think>"
	if end := strings.LastIndex(r.Text, closing); end >= 0 {
		return r.Text[end+len(closing):]
	}
	before, _, _ := strings.Cut(r.Text, opening)
	return before
}

// Thought reports whether the reply shows that the model thinks before it answers.
func (r Reply) Thought() bool { return strings.TrimSpace(r.Reasoning) != "" || r.Visible() != r.Text }
