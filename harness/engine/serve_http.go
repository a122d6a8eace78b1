package engine

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"census/harness/evidence"
)

// connectLimit bounds a connection, and a health check.
const connectLimit = 30 * time.Second

// HTTPClient reaches a server with its API key, if it has one. The client uses no proxy and
// follows no redirect, so that neither the key nor a prompt goes anywhere else.
func HTTPClient(key string) *http.Client {
	// A server may close an idle connection just as a request goes out on it.
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: connectLimit}).DialContext, DisableKeepAlives: true}
	return &http.Client{
		Transport:     keyed{transport, key},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type keyed struct {
	transport http.RoundTripper
	key       string
}

func (k keyed) RoundTrip(request *http.Request) (*http.Response, error) {
	if k.key != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+k.key)
	}
	return k.transport.RoundTrip(request)
}

// awaitHealth waits for a server that census started, unless its answer shows that waiting is no use.
func (e *Endpoint) awaitHealth(ctx context.Context) error {
	hopeless := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed}
	for started := time.Now(); ; {
		status, err := e.checkHealth(ctx)
		if err == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if e.Process == nil || slices.Contains(hopeless, status) {
			return evidence.Problemf(evidence.CauseOther, "the server is not ready: %v", err).
				Then("check its address, its health path and its API key")
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-e.ended():
			if err := e.Process.Err(); err != nil {
				return err
			}
			return evidence.Problemf(evidence.CauseOther, "the server ended before %s answered", e.Health).
				Then("its log, stored with this result, should say why")
		// Polls slow down, so that a long load does not fill the server's log with them.
		case <-time.After(min(10*time.Millisecond+time.Since(started)/100, time.Second)):
		}
	}
}

func (e *Endpoint) checkHealth(ctx context.Context) (status int, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(connectLimit, func() {
		cancel(fmt.Errorf("%s did not answer within %s", e.Health, connectLimit))
	})
	defer silence.Stop()
	// A server that census started is polled anyway, and more often than retries would ask.
	response, err := e.Send(ctx, Exchange{
		Method: http.MethodGet, Path: e.Health, KeepFaults: e.Process != nil,
		Read:   func(io.Reader) ([]byte, error) { return nil, nil },
		OnWait: func(wait time.Duration) { silence.Reset(wait + connectLimit) },
	})
	if err != nil {
		return 0, err
	}
	status = response.Status
	if status != http.StatusOK {
		err = fmt.Errorf("%s answered %d %s", e.Health, status, http.StatusText(status))
	}
	return status, err
}
