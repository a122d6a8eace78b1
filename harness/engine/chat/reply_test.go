package chat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	whole = ` {"model":"m","choices":[{"message":{"content":"Yes.","reasoning":"Hm."},"finish_reason":"stop"}],` +
		`"usage":{"prompt_tokens":3,"completion_tokens":2,"total_tokens":5}}`
	stream = ": keep-alive\r\n\r\n" +
		`data: {"model":"m","choices":[{"delta":{"content":null,"reasoning_content":"Hm."},"finish_reason":null}]}` +
		"\r\n\r\n" +
		`data:{"choices":[{"delta":{"content":"Ye"}}]}` + "\n\n" +
		`data: {"choices":[{"delta":{"content":"s."},"finish_reason":"stop"}]}` + "\n\n" +
		`data: {"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":2,"total_tokens":5}}` + "\n\n" +
		"data: [DONE]\n\n"
)

func TestAStreamReadsAsTheWholeReplyDoes(t *testing.T) {
	want := Reply{
		Model: "m", Text: "Yes.", Reasoning: "Hm.", Finish: Stopped, Usage: &Usage{Prompt: 3, Completion: 2, Total: 5},
	}
	got, err := ParseReply([]byte(whole))
	require.NoError(t, err)
	assert.Equal(t, want, got)

	want.Streamed, want.Done = true, true
	got, err = ParseReply([]byte(stream))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestBadReplies(t *testing.T) {
	for _, body := range []string{"", "<html>", `{"choices":[]}`, `{"choices":"x"}`, whole[:40], stream[:60]} {
		_, err := ParseReply([]byte(body))
		assert.Error(t, err, body)
	}
	for _, event := range []string{`data: {"error":{"message":"no"}}`, `error: {"message":"no"}`} {
		_, err := ParseReply([]byte(strings.Replace(stream, "data: [DONE]", event, 1)))
		assert.ErrorIs(t, err, ErrBrokeOff)
	}
}

func FuzzParseReply(f *testing.F) {
	f.Add([]byte(whole))
	f.Add([]byte(stream))
	f.Add([]byte(`{"choices":[{"text":"a<think>b</think>c<think>"}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if reply, err := ParseReply(body); err == nil {
			assert.Contains(t, reply.Text, reply.Visible())
			assert.True(t, reply.Streamed || !reply.Done)
		}
	})
}
