package llamacpp

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"census/harness/evidence"
)

// conversation is one line of a chat corpus. Whatever else a message holds goes to the template as it is.
type conversation struct {
	Messages []map[string]any `json:"messages"`
	Tools    []any            `json:"tools"`
	line     int
	// answers are the indices of the assistant's messages that have content.
	answers []int
}

func badConversation(line int, what string) *evidence.Problem {
	return evidence.Problemf(evidence.CauseBadInput, "line %d of the chat corpus %s", line, what).
		Then(`write one conversation a line, as {"messages": [{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]}`)
}

// parseConversations never quotes the corpus in an error.
func parseConversations(text []byte) ([]conversation, error) {
	var conversations []conversation
	number := 0
	for line := range bytes.Lines(text) {
		if number++; len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		c := conversation{line: number}
		if json.Unmarshal(line, &c) != nil || len(c.Messages) == 0 {
			return nil, badConversation(number, "is not a JSON object with a list of messages")
		}
		if slices.ContainsFunc(c.Messages, func(message map[string]any) bool { _, named := message["role"].(string); return !named }) {
			return nil, badConversation(number, "has a message without a role")
		}
		for i, message := range c.Messages {
			message["role"] = strings.ToLower(message["role"].(string))
			if message["role"] == "assistant" && message["content"] != nil && message["content"] != "" {
				c.answers = append(c.answers, i)
			}
		}
		if len(c.answers) == 0 {
			return nil, badConversation(number, "has no assistant message to score")
		}
		conversations = append(conversations, c)
	}
	return conversations, nil
}
