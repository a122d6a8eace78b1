package retry

import (
	"context"
	"math"
	"net/http"
	"regexp"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	// faultRetries is how often a request is repeated after a fault. The default pauses then add up to about 8 seconds.
	faultRetries = 5
	// maxBackoff caps the pauses that census chooses itself.
	maxBackoff = time.Minute
)

// Policy says how long to wait.
type Policy struct {
	// Backoff is the pause before the first retry. Each later one is twice as long.
	Backoff time.Duration
	// MaxWait is how long one request may wait in all for a server that says it is busy.
	MaxWait time.Duration
}

// Default outlasts one of the Hub's rate-limit windows, which are five minutes long.
var Default = Policy{Backoff: 250 * time.Millisecond, MaxWait: 6 * time.Minute}

type policyKey struct{}

// WithPolicy has PolicyOf give another policy than the default.
func WithPolicy(ctx context.Context, policy Policy) context.Context {
	return context.WithValue(ctx, policyKey{}, policy)
}

// PolicyOf is the context's policy.
// Its waits take at most half the time to a deadline, so that the last attempt has some.
func PolicyOf(ctx context.Context) Policy {
	policy, set := ctx.Value(policyKey{}).(Policy)
	if !set {
		policy = Default
	}
	if deadline, has := ctx.Deadline(); has {
		policy.MaxWait = min(policy.MaxWait, time.Until(deadline)/2)
	}
	return policy
}

// Outcome is what came of one attempt.
type Outcome int

const (
	// Final is a success, or a failure that would only happen again.
	Final Outcome = iota
	// Fault is a failure that may pass, such as a reset or a 502.
	Fault
	// Busy is a server's request to come back later.
	Busy
)

// IsBusy reports whether a response, which may be nil, is a 429 or a 503 that says when to come back.
func IsBusy(response *http.Response) bool {
	return response != nil && response.StatusCode == http.StatusTooManyRequests || AskedWait(response) > 0
}

var resetPattern = regexp.MustCompile(`;\s*t=(\d+)`)

// AskedWait is how long a 429 or a 503 says to stay away, or 0. The response may be nil.
func AskedWait(response *http.Response) time.Duration {
	// With no backoff of its own to fall back on, the library gives just Retry-After.
	wait := max(0, retryablehttp.DefaultBackoff(0, 0, 0, response))
	// The Hub sends RateLimit with other answers too, where it is no reason to wait.
	if response == nil || response.StatusCode != http.StatusTooManyRequests {
		return wait
	}
	if reset := resetPattern.FindStringSubmatch(response.Header.Get("RateLimit")); reset != nil {
		untilReset, _ := time.ParseDuration(reset[1] + "s") // one that overflows counts as absent
		wait = max(wait, untilReset)
	}
	return wait
}

// Sender sends requests to one server.
type Sender struct {
	Policy
	Client *http.Client
	Server *Server
	// Classify judges an attempt, and may reword its error. The response is nil if none came.
	// An error from the request's response handler arrives together with its response.
	Classify func(ctx context.Context, response *http.Response, err error) (Outcome, error)
	// OnAttempt, if set, is called just before each attempt.
	OnAttempt func()
	// OnWait, if set, is told of each wait for a busy server before it starts.
	OnWait func(time.Duration)
}

// Do sends the request until its outcome is final or the retries are used up, and returns the last attempt's error.
// The request's response handler must read and close the body.
func (s Sender) Do(request *retryablehttp.Request) error {
	state := &attempts{Sender: s}
	// It has no logger, since the library would log each URL's query.
	client := &retryablehttp.Client{
		HTTPClient:   s.Client,
		RetryMax:     math.MaxInt, // check ends the attempts
		CheckRetry:   state.check,
		Backoff:      func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return state.pause },
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	if s.OnAttempt != nil {
		client.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { s.OnAttempt() }
	}
	_, err := client.Do(request)
	if err != nil && request.Context().Err() != nil {
		return context.Cause(request.Context())
	}
	return err
}

// attempts is the history of one request.
type attempts struct {
	Sender
	faults, waits int
	waited        time.Duration
	// pause comes before the next attempt.
	pause time.Duration
}

// check implements retryablehttp.CheckRetry. The library asks once before the response handler and once after it.
func (a *attempts) check(ctx context.Context, response *http.Response, err error) (bool, error) {
	if err == nil {
		return false, nil
	}
	outcome, err := a.Classify(ctx, response, err)
	switch {
	case ctx.Err() != nil:
		return false, err
	case outcome == Busy:
		return a.planWait(ctx, response), err
	case outcome == Fault:
		a.pause = a.backoff(a.faults)
		a.faults++
		return a.faults <= faultRetries, err
	}
	return false, err
}

func (a *attempts) backoff(attempt int) time.Duration {
	return retryablehttp.DefaultBackoff(a.Backoff, maxBackoff, attempt, nil)
}

// planWait sets the pause that a busy server asks for, and reports whether it is within the limit.
func (a *attempts) planWait(ctx context.Context, response *http.Response) bool {
	a.pause = max(AskedWait(response), a.backoff(a.waits))
	if a.pause > a.MaxWait || a.Server.givenUp() {
		return false
	}
	if a.waited+a.pause > a.MaxWait {
		a.Server.giveUp(a.MaxWait)
		return false
	}
	a.waits++
	a.waited += a.pause
	if a.OnWait != nil {
		a.OnWait(a.pause)
	}
	if a.pause >= time.Second && a.Server.claimNotice(a.pause) {
		Noticef(ctx, "%s is busy (HTTP %d); waiting %s to try again",
			response.Request.URL.Host, response.StatusCode, a.pause.Round(time.Second))
	}
	return true
}
