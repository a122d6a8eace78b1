package timing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"census/harness/engine/chat"
)

func TestAReplyIsSplitAtItsFirstToken(t *testing.T) {
	streamed := func(first, last time.Duration, timings *chat.Timings) chat.TimedReply {
		reply := chat.Reply{Usage: &chat.Usage{Prompt: 1000, Completion: 101}, Timings: timings}
		return chat.TimedReply{Reply: reply, Total: 9 * time.Second, FirstText: first, LastText: last}
	}
	prefillOnly := &chat.Timings{Milliseconds: 2000}
	both := &chat.Timings{Milliseconds: 2000, GenerationMilliseconds: 4000}
	for name, c := range map[string]struct {
		reply             chat.TimedReply
		prefill, decoding float64
		clock             string
	}{
		"by the server":       {streamed(3*time.Second, 8*time.Second, both), 2, 4, ServerClock},
		"by the stream":       {streamed(3*time.Second, 8*time.Second, nil), 3, 5, ClientClock},
		"only a prefill time": {streamed(3*time.Second, 8*time.Second, prefillOnly), 3, 5, ClientClock},
		"a stream held back":  {streamed(8*time.Second, 8*time.Second+time.Millisecond, nil), 0, 0, ClientClock},
		"no stream":           {streamed(0, 0, nil), 0, 0, ClientClock},
	} {
		prefill, decoding, clock := split(c.reply)
		assert.Equal(t, []any{c.prefill, c.decoding, c.clock}, []any{prefill, decoding, clock}, name)
	}
}

func TestCachedTokensAreNotCounted(t *testing.T) {
	usage := &chat.Usage{Prompt: 1000}
	assert.Equal(t, 1000, readAnew(chat.Reply{Usage: usage}))
	assert.Equal(t, 600, readAnew(chat.Reply{Usage: usage, Timings: &chat.Timings{Tokens: 600}}))
	usage.Details.Cached = 900
	assert.Equal(t, 100, readAnew(chat.Reply{Usage: usage}))
}
