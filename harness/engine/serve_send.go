package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"census/harness/retry"
)

// Exchange is a request to a server, and how to treat what comes of it.
type Exchange struct {
	Method, Path string
	// Body is JSON, or nil.
	Body []byte
	// KeepFaults returns a 503 or a dropped connection as it is. Only a request to come back later is then heeded.
	KeepFaults bool
	// Read takes the body of each attempt's response.
	Read func(body io.Reader) ([]byte, error)
	// OnAttempt and OnWait are those of retry.Sender.
	OnAttempt func()
	OnWait    func(time.Duration)
}

// Response is a whole reply, of any status.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

var (
	// passingStatuses are those of a server that is busy or restarting, and of a proxy before one.
	passingStatuses = []int{
		http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}
	errPassingStatus = errors.New("the status may pass")
	// noWaitHelps matches a 429 for an account that is out of credit, or a prompt that is over a whole minute's tokens.
	noWaitHelps = regexp.MustCompile(`insufficient_quota|Request too large`)
)

// Send repeats a request under census's retry policy, and returns the last reply. The error is for one that got none.
func (e *Endpoint) Send(ctx context.Context, x Exchange) (last Response, _ error) {
	request, err := retryablehttp.NewRequestWithContext(ctx, x.Method, e.URL+x.Path, x.Body)
	if err != nil {
		return Response{}, err
	}
	if x.Body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	request.SetResponseHandler(func(response *http.Response) error {
		defer func() { _ = response.Body.Close() }()
		body, err := x.Read(response.Body)
		last = Response{response.StatusCode, response.Header, body}
		if err == nil && slices.Contains(passingStatuses, last.Status) && !noWaitHelps.Match(body) {
			return errPassingStatus
		}
		return err
	})
	classify := func(_ context.Context, response *http.Response, err error) (retry.Outcome, error) {
		switch {
		case retry.IsBusy(response):
			return retry.Busy, err
		case x.KeepFaults || e.hasEnded():
			return retry.Final, err
		}
		return retry.Fault, err
	}
	e.retries = cmp.Or(e.retries, new(retry.Server))
	sender := retry.Sender{
		Policy: retry.PolicyOf(ctx), Client: e.Client, Server: e.retries,
		Classify: classify, OnAttempt: x.OnAttempt, OnWait: x.OnWait,
	}
	if err := sender.Do(request); err != nil && !errors.Is(err, errPassingStatus) {
		return Response{}, err
	}
	return last, nil
}

func (e *Endpoint) hasEnded() bool {
	select {
	case <-e.ended():
		return true
	default:
		return false
	}
}
