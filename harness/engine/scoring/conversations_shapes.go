package scoring

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// record is a conversation as data sets write it: in OpenAI's words, or in ShareGPT's.
type record struct {
	Messages      []map[string]any `json:"messages"`
	Conversations []map[string]any `json:"conversations"`
	Conversation  []map[string]any `json:"conversation"`
	System        any              `json:"system"`
	Tools         any              `json:"tools"`
}

// conversation is one entry of a chat corpus, in OpenAI's words. Whatever else a message holds goes to the template.
type conversation struct {
	Messages []map[string]any
	Tools    []any
	// line is where it starts.
	line int
	// answers are the indices of the assistant's messages that have content.
	answers []int
}

// openAIRoles translates the roles of ShareGPT and its descendants.
var openAIRoles = map[string]string{
	"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant",
	"model": "assistant", "observation": "tool", "function_response": "tool",
}

// hasOddRole is true of a role that only some templates know, and of a mistyped "assistant", whose
// answer would be lost.
func (c conversation) hasOddRole() bool {
	usual := []any{"system", "developer", "user", "assistant", "tool", "function", "ipython"}
	return slices.ContainsFunc(c.Messages, func(message map[string]any) bool {
		return !slices.Contains(usual, message["role"])
	})
}

// normalise also returns what keeps the record from being read, or "".
func (r record) normalise() (c conversation, fault string) {
	for _, messages := range [][]map[string]any{r.Conversation, r.Conversations, r.Messages} {
		if messages != nil {
			c.Messages = messages
		}
	}
	if c.Messages == nil {
		return c, notAConversation
	}
	for _, message := range c.Messages {
		if fault := normaliseMessage(message); fault != "" {
			return c, fault
		}
	}
	if system, _ := r.System.(string); system != "" && len(c.Messages) > 0 && c.Messages[0]["role"] != "system" {
		c.Messages = append([]map[string]any{{"role": "system", "content": system}}, c.Messages...)
	}
	for i, message := range c.Messages {
		if message["role"] == "assistant" && message["content"] != nil && message["content"] != "" {
			c.answers = append(c.answers, i)
		}
	}
	tools, ok := functionsIn(r.Tools)
	if !ok {
		return c, `has "tools" that are neither a list nor the JSON of one`
	}
	c.Tools = tools
	return c, ""
}

func normaliseMessage(message map[string]any) (fault string) {
	// An export from a table gives every message every column, with null where it has none.
	maps.DeleteFunc(message, func(key string, value any) bool { return value == nil && key != "content" })
	for shareGPT, openAI := range map[string]string{"from": "role", "value": "content"} {
		if value, has := message[shareGPT]; has && message[openAI] == nil {
			message[openAI] = value
			delete(message, shareGPT)
		}
	}
	role, named := message["role"].(string)
	if !named {
		return "has a message without a role"
	}
	role = strings.ToLower(strings.TrimSpace(role))
	if translated, known := openAIRoles[role]; known {
		role = translated
	}
	if role == "function_call" {
		role, message["tool_calls"], message["content"] = "assistant", message["content"], nil
	}
	message["role"] = role

	calls, ok := functionsIn(message["tool_calls"])
	if !ok {
		return "has a tool call that is not JSON"
	}
	delete(message, "tool_calls")
	switch content, hasContent := message["content"]; {
	case len(calls) > 0:
		message["tool_calls"] = calls
	case !hasContent:
		return `has a message with neither "content" nor "tool_calls"`
	case content == nil:
		message["content"] = ""
	}
	return ""
}

// functionsIn reads a list of tools or of calls. Data sets often hold it as a string of JSON,
// and leave out OpenAI's wrapping of each function.
func functionsIn(value any) (functions []any, ok bool) {
	if text, isText := value.(string); isText {
		value = nil
		if strings.TrimSpace(text) != "" && json.Unmarshal([]byte(text), &value) != nil {
			return nil, false
		}
	}
	switch value := value.(type) {
	case nil:
	case []any:
		functions = value
	case map[string]any:
		functions = []any{value}
	default:
		return nil, false
	}
	for i, function := range functions {
		if fields, _ := function.(map[string]any); fields["name"] != nil && fields["function"] == nil {
			functions[i] = map[string]any{"type": "function", "function": fields}
		}
	}
	return functions, true
}
