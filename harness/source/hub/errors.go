package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"census/harness/retry"
)

// The kinds of failure that callers can tell apart with errors.Is.
var (
	ErrGated       = errors.New("the repository is gated")
	ErrNotFound    = errors.New("not found")
	ErrDenied      = errors.New("access is denied")
	ErrRateLimited = errors.New("too many requests")
	ErrUnreachable = errors.New("the server cannot be reached")
	ErrCorrupt     = errors.New("the download has the wrong hash")
	ErrTooLong     = errors.New("the download was stopped")
)

var (
	errOffline = fmt.Errorf("%w: HF_HUB_OFFLINE is set and this is not in the cache; unset it to download",
		ErrUnreachable)
	errPastEnd = errors.New("the range starts past the end of the file")
)

func silence(patience time.Duration) error {
	return fmt.Errorf("%w: it said nothing for %s; try again, or raise HF_HUB_DOWNLOAD_TIMEOUT",
		ErrUnreachable, patience)
}

var secretsPattern = regexp.MustCompile(`(//)[^/@\s]*@|\?[^\s"]*=[^\s"]*`)

// Redact takes the password and the query, which may be a signature, out of every URL in text.
func Redact(text string) string { return secretsPattern.ReplaceAllString(text, "$1") }

func networkError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if errors.Is(err, ErrUnreachable) { // the watchdog has worded it already
		return err
	}
	return fmt.Errorf("%w: %s; check the network and try again", ErrUnreachable, Redact(err.Error()))
}

// refusal describes a response that is not a success.
func (c *Client) refusal(response *http.Response) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	said := Redact(cmp.Or(response.Header.Get("X-Error-Message"), response.Status))
	fromHub := origin(response.Request.URL) == origin(c.endpoint)
	switch {
	case fromHub && status == http.StatusUnauthorized && blamesToken(said):
		return fmt.Errorf("%w: %s; %s", ErrDenied, tokenRefused, renewToken)
	case code == "GatedRepo":
		return fmt.Errorf("%w; ask for access on its page, and set HF_TOKEN to a token of that account", ErrGated)
	case code == "RevisionNotFound":
		return fmt.Errorf("%w: the repository has no such revision; check the part after the @", ErrNotFound)
	case code == "EntryNotFound":
		return fmt.Errorf("%w: the repository has no such file at this revision; check its name", ErrNotFound)
	case status == http.StatusTooManyRequests:
		wait := "a few minutes"
		if asked := retry.AskedWait(response); asked > 0 {
			wait = asked.Round(time.Second).String()
		}
		return fmt.Errorf("%w; try again in %s (on the Hub, HF_TOKEN raises the limit)", ErrRateLimited, wait)
	case code == "RepoNotFound", fromHub && status == http.StatusUnauthorized:
		return fmt.Errorf("%w: there is no such repository, or it is private; check the name, or set HF_TOKEN",
			ErrNotFound)
	case status == http.StatusNotFound:
		return fmt.Errorf("%w: the server says %q; check the address", ErrNotFound, said)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: the server says %q; check that you may read it", ErrDenied, said)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errPastEnd
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("%w: it says %q; try again later", ErrUnreachable, said)
	}
	return fmt.Errorf("the server says %q; check the address", said)
}
