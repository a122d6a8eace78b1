package scoring

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	oneLine  = `{"messages": [{"role": "user", "content": "secret"}, {"role": "assistant", "content": "secret"}]}`
	indented = `{
  "messages": [
    {"role": "user", "content": "secret"},
    {"role": "assistant", "content": "secret"}
  ]
}`
)

func TestEveryLayoutGivesTheSameConversations(t *testing.T) {
	want, err := parseConversations([]byte(oneLine))
	require.NoError(t, err)
	for text, lines := range map[string][]int{
		oneLine + "\n\u00a0\n" + oneLine + "\n":       {1, 3},
		indented + "\n" + indented:                    {1, 7},
		"[" + oneLine + "," + oneLine + "]":           {1, 1},
		"\n[\n" + indented + ",\n" + indented + "\n]": {3, 9},
	} {
		got, err := parseConversations([]byte(text))
		require.NoError(t, err)
		require.Len(t, got, len(lines))
		for i, c := range got {
			assert.Equal(t, want[0].Messages, c.Messages)
			assert.Equal(t, []int{1}, c.answers)
			assert.Equal(t, lines[i], c.line)
		}
	}
}

func TestEveryDialectGivesTheSameConversation(t *testing.T) {
	const function, call = `{"name": "f", "parameters": {}}`, `{"name": "f", "arguments": {"x": 1}}`
	wrap := func(fields string) string { return `[{"type": "function", "function": ` + fields + `}]` }
	want, err := parseConversations([]byte(`{"tools": ` + wrap(function) + `, "messages": [
		{"role": "system", "content": "s"}, {"role": "user", "content": "q"},
		{"role": "assistant", "content": null, "tool_calls": ` + wrap(call) + `},
		{"role": "tool", "content": "r"}, {"role": "assistant", "content": "a"}]}`))
	require.NoError(t, err)
	require.Equal(t, []int{4}, want[0].answers)
	for name, text := range map[string]string{
		"ShareGPT": `{"system": "s", "tools": ` + strconv.Quote("["+function+"]") + `, "conversations": [
			{"from": "human", "value": "q"}, {"from": "function_call", "value": ` + strconv.Quote(call) + `},
			{"from": "observation", "value": "r"}, {"from": "GPT", "value": "a", "weight": null}]}`,
		"a table's export": `{"system": null, "tools": ` + strconv.Quote(wrap(function)) + `, "messages": [
			{"role": "system", "content": "s", "name": null}, {"role": "user", "content": "q", "tool_calls": null},
			{"role": "assistant", "content": null, "tool_calls": ` + strconv.Quote(wrap(call)) + `},
			{"role": "tool", "content": "r", "tool_calls": ""},
			{"role": "assistant", "content": "a", "tool_calls": []}]}`,
	} {
		got, err := parseConversations([]byte(text))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestWhatCannotBeReadIsNamedByLineAndCause(t *testing.T) {
	const badTools = `{"tools": "secret", "messages": []}`
	const notOne = "is not a JSON object with a list of messages"
	noComma := strings.Replace(indented, "},", "}", 1)
	for _, test := range []struct{ text, line, cause string }{
		{`{"conversations": [{"from": "function_call", "value": "secret"}]}`, "line 1 ", "tool call that is not JSON"},
		{"[\n" + indented + ",\n" + badTools + "]", "line 8 ", `has "tools"`},
		{"[" + oneLine + `, {"messages": [{}]}]`, "line 1 ", "without a role (entry 2 of the array)"},
		{"[\n" + indented + ",\n" + noComma + "]", "line 8 ", "the JSON breaks at line 11"},
		{oneLine + "\n" + oneLine[:14] + "\n" + oneLine, "line 2 ", notOne},
		{"[\n" + oneLine + "\n" + oneLine + "]", "line 3 ", "lacks the comma or the ]"},
		{"[" + oneLine, "line 1 ", "lacks the comma or the ]"},
		{"[]", "line 1 ", notOne},
		{`{"messages": [{"role": "model", "parts": ["secret"]}]}`, "line 1 ", `neither "content"`},
		{`[{"role": "user", "content": "secret"}]`, "line 1 ", notOne},
		{`{"data": [` + oneLine + `]}`, "line 1 ", notOne},
	} {
		_, err := parseConversations([]byte(test.text))
		require.ErrorContains(t, err, test.line+"of the chat corpus", test.text)
		assert.ErrorContains(t, err, test.cause)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func FuzzParseConversations(f *testing.F) {
	f.Add([]byte(`{"messages": [{"role": "user", "content": "a"}, {"role": "Assistant", "content": ["b"]}]}` + "\n\n"))
	f.Add([]byte(`{"messages": [null, {"role": 1}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		conversations, _ := parseConversations(text)
		for _, c := range conversations {
			for _, answer := range c.answers {
				require.Equal(t, "assistant", c.Messages[answer]["role"])
			}
		}
	})
}
