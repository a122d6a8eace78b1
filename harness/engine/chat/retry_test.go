package chat

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/retry"
)

func refusing(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if header != nil {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// failingAtFirst answers soundly after so many faults, and counts the requests.
func failingAtFirst(t *testing.T, faults int64, fault http.HandlerFunc) (*Client, *atomic.Int64) {
	requests := new(atomic.Int64)
	return clientOf(t, new(watcher), func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) <= faults {
			fault(w, r)
			return
		}
		_, _ = io.WriteString(w, endingWith("stop"))
	}), requests
}

var impatient = retry.Policy{Backoff: time.Millisecond, MaxWait: 20 * time.Millisecond}

func TestAPassingFaultLosesNoAnswer(t *testing.T) {
	ctx := retry.WithPolicy(t.Context(), impatient)
	for name, fault := range map[string]http.HandlerFunc{
		"429":                    refusing(429, ""),
		"503":                    refusing(503, ""),
		"a reset":                func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a body that breaks off": refusing(200, "{", "Content-Length", "99"),
	} {
		client, requests := failingAtFirst(t, 2, fault)
		_, err := client.Ask(ctx, "?", 1)
		require.NoError(t, err, name)
		assert.EqualValues(t, 3, requests.Load(), name)

		client, requests = failingAtFirst(t, 1, fault)
		response, _ := client.DoOnce(ctx, Get("/"))
		assert.Equal(t, name == "429", response.OK(), "%s after %d requests", name, requests.Load())
	}
}

func TestRetryAfterIsHeededAndIsNoPartOfATiming(t *testing.T) {
	client, _ := failingAtFirst(t, 1, refusing(429, "", "Retry-After", "1"))
	var notices []string
	ctx := retry.WithNotices(t.Context(), func(format string, _ ...any) { notices = append(notices, format) })
	started := time.Now()
	reply, err := client.AskTimed(ctx, "?", 1)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(started)-reply.Total, time.Second)
	assert.Len(t, notices, 1)
}

func TestALimitOnTokensIsNotTheContext(t *testing.T) {
	const tooLarge = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 32768"
	for _, status := range []int{429, 413} {
		client, requests := failingAtFirst(t, 99, refusing(status, tooLarge))
		_, err := client.Ask(t.Context(), "?", 1)
		var refusal *Refusal
		require.ErrorAs(t, err, &refusal)
		assert.False(t, refusal.TooLong)
		assert.ErrorContains(t, err, "rate limit")
		assert.EqualValues(t, 1, requests.Load(), "no wait would help")
	}
}
