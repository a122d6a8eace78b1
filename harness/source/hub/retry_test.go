package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
	"census/harness/retry"
)

// standIn is a faulty server without a socket. That lets synctest's clock run, so the real waits take no time.
type standIn http.HandlerFunc

func (s standIn) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	s(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, request.Context().Err()
}

// busy refuses every request until a time has passed, and then names a commit.
func busy(period time.Duration, status int, header http.Header) standIn {
	until := time.Now().Add(period)
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case time.Now().Before(until):
			for name, values := range header {
				w.Header().Set(name, values[0])
			}
			w.WriteHeader(status)
		case strings.Contains(r.URL.Path, "/tree/"):
			_, _ = io.WriteString(w, "[]")
		default:
			_, _ = fmt.Fprintf(w, `{"sha": %q}`, newCommit)
		}
	}
}

var newCommit = strings.Repeat("b", 40)

// clientWithCache has the default waits, and a cached commit to fall back on.
func clientWithCache(t *testing.T) *Client {
	hubtest.New(t, repoFiles)
	client, err := New()
	require.NoError(t, err)
	_, err = download(t.Context(), client, nil, "a")
	require.NoError(t, err)
	return client
}

// collectNotices returns a context, and the lines that requests under it have printed.
func collectNotices(ctx context.Context) (context.Context, *[]string) {
	var mu sync.Mutex
	var lines []string
	return retry.WithNotices(ctx, func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		lines = append(lines, fmt.Sprintf(format, args...))
	}), &lines
}

func TestABusyHubIsWaitedForDespiteTheCache(t *testing.T) {
	const window, date = `"api";r=0;t=300`, "Sat, 01 Jan 2000 00:00:45 GMT" // synctest's clock starts at that midnight
	for name, test := range map[string]struct {
		status int
		header http.Header
		wait   time.Duration
	}{
		"RateLimit":            {429, http.Header{"RateLimit": {window}}, 300 * time.Second},
		"Retry-After":          {429, http.Header{"Retry-After": {"40"}}, 40 * time.Second},
		"a date":               {429, http.Header{"Retry-After": {date}}, 45 * time.Second},
		"the longer of both":   {429, http.Header{"Retry-After": {"40"}, "RateLimit": {window}}, 300 * time.Second},
		"a 503":                {503, http.Header{"Retry-After": {"40"}, "RateLimit": {window}}, 40 * time.Second},
		"pauses that double":   {429, nil, 31750 * time.Millisecond},
		"a header of no sense": {429, http.Header{"Retry-After": {"soon"}}, 31750 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			client := clientWithCache(t)
			synctest.Test(t, func(t *testing.T) {
				client.transport = busy(30*time.Second, test.status, test.header)
				ctx, notices := collectNotices(t.Context())
				start := time.Now()
				snapshot, err := client.List(ctx, toy)
				require.NoError(t, err)
				require.NoError(t, snapshot.Stale)
				assert.Equal(t, newCommit, snapshot.Address.Commit)
				assert.Equal(t, test.wait, time.Since(start))
				require.NotEmpty(t, *notices)
				assert.Contains(t, (*notices)[0], fmt.Sprintf("is busy (HTTP %d); waiting", test.status))
			})
		})
	}
}

func TestTheCacheStandsOnceWaitingIsUsedUp(t *testing.T) {
	for retryAfter, want := range map[string]time.Duration{"120": 6 * time.Minute, "3600": 0} {
		client := clientWithCache(t)
		synctest.Test(t, func(t *testing.T) {
			client.transport = busy(time.Hour, http.StatusTooManyRequests, http.Header{"Retry-After": {retryAfter}})
			ctx, _ := collectNotices(t.Context())
			start := time.Now()
			for range 3 {
				snapshot, err := client.List(ctx, toy)
				require.NoError(t, err)
				require.ErrorIs(t, snapshot.Stale, ErrRateLimited)
				assert.Equal(t, want, time.Since(start), "later requests do not wait again")
			}
		})
	}
}

func TestAHubThatFallsSilentAfterAWaitDoesNotHoldUpTheCache(t *testing.T) {
	client := clientWithCache(t)
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		refuse := busy(time.Hour, http.StatusTooManyRequests, http.Header{"Retry-After": {"60"}})
		client.transport = standIn(func(w http.ResponseWriter, r *http.Request) {
			if time.Since(start) > 0 {
				<-r.Context().Done()
			}
			refuse(w, r)
		})
		ctx, _ := collectNotices(t.Context())
		snapshot, err := client.List(ctx, toy)
		require.NoError(t, err)
		require.ErrorIs(t, snapshot.Stale, ErrUnreachable)
		assert.Equal(t, 70*time.Second, time.Since(start))
	})
}

func TestAnInterruptEndsAWaitAtOnce(t *testing.T) {
	client := clientWithCache(t)
	synctest.Test(t, func(t *testing.T) {
		client.transport = busy(time.Hour, http.StatusTooManyRequests, http.Header{"Retry-After": {"300"}})
		interrupted := errors.New("interrupted")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, interrupted)
		defer cancel()
		ctx, _ = collectNotices(ctx)
		start := time.Now()
		_, err := client.List(ctx, toy)
		require.ErrorIs(t, err, interrupted)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestParallelRequestsShareOneNoticeWithoutSecrets(t *testing.T) {
	client := clientWithCache(t)
	synctest.Test(t, func(t *testing.T) {
		client.transport = busy(time.Minute, http.StatusTooManyRequests, http.Header{"Retry-After": {"60"}})
		ctx, notices := collectNotices(t.Context())
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				ask := request{url: "https://me:secret@files.test/a?key=secret"}
				_, _, err := client.getJSON(ctx, ask, new(any))
				assert.NoError(t, err)
			})
		}
		readers.Wait()
		assert.Equal(t, []string{"files.test is busy (HTTP 429); waiting 1m0s to try again"}, *notices)
	})
}

func TestOneFaultAtEachStepStillGivesTheNewCommit(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"429":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"reset": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a body that breaks off": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := hubtest.New(t, map[string][]byte{weightsName: []byte("replaced upstream")})
			client := newClient(t)
			_, err := download(t.Context(), client, nil, weightsName)
			require.NoError(t, err)

			moved := server.Commit(repoFiles)
			var asked sync.Map
			server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				_, again := asked.LoadOrStore(r.Host+r.RequestURI, true)
				if !again {
					fault(w, r)
				}
				return !again
			})
			assert.Equal(t, moved, filepath.Base(requireWeights(t, client)))
		})
	}
}

func TestABodyThatNeverComesIsTriedSixTimes(t *testing.T) {
	var requests atomic.Int64
	onStorage(hubtest.New(t, repoFiles), func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
	})
	_, err := download(t.Context(), newClient(t), nil, weightsName)
	require.ErrorIs(t, err, ErrUnreachable)
	assert.EqualValues(t, 6, requests.Load())
}

func TestAFewSecondsOfflineLoseNothing(t *testing.T) {
	client := clientWithCache(t)
	synctest.Test(t, func(t *testing.T) {
		client.transport = offline{time.Now().Add(5 * time.Second), busy(0, 0, nil)}
		snapshot, err := client.List(t.Context(), toy)
		require.NoError(t, err)
		assert.Equal(t, newCommit, snapshot.Address.Commit)
	})
}

// offline has no network until a time.
type offline struct {
	until time.Time
	then  http.RoundTripper
}

func (o offline) RoundTrip(request *http.Request) (*http.Response, error) {
	if time.Now().Before(o.until) {
		return nil, errors.New("network is unreachable")
	}
	return o.then.RoundTrip(request)
}

func TestAnExpiredTokenIsLeftOutOnlyWhereThatHelps(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	t.Setenv("HF_TOKEN", "hf_oauth_old")
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") == "" {
			return false
		}
		w.Header().Set("X-Error-Message", "OAuth token has expired")
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	ctx, notices := collectNotices(t.Context())
	_, err := download(ctx, newClient(t), nil, weightsName)
	require.NoError(t, err)
	require.Len(t, *notices, 1)
	assert.Contains(t, (*notices)[0], "going on without it")

	_, err = newClient(t).List(ctx, Address{Repo: "acme/private"})
	require.ErrorIs(t, err, ErrDenied)
	assert.ErrorContains(t, err, "hf auth login")
}

func TestALargeFileComesInBoundedRanges(t *testing.T) {
	const limit = 1 << 20
	server := hubtest.New(t, repoFiles)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		first, last := 0, len(weights)-1
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
		tooLarge := r.FormValue("Signature") != "" && last-first >= limit
		if tooLarge {
			w.WriteHeader(http.StatusBadRequest)
		}
		return tooLarge
	})
	client := newClient(t)
	client.maxRange = limit
	requireWeights(t, client)
	assert.EqualValues(t, len(weights), server.Sent.Load())
}
