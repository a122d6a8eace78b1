package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"census/harness/retry"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultPatience = 30 * time.Second
	// defaultMaxRange keeps a request bounded, since the Hub's storage refuses to send a file of 400 GB in one answer.
	defaultMaxRange = 1 << 30
)

// Client is safe for concurrent use.
type Client struct {
	endpoint  *url.URL
	cache     string
	offline   bool
	transport http.RoundTripper
	// patience is how long a server may say nothing.
	patience time.Duration
	// patienceWithCache is how long pinning may take where the cache has an answer.
	// A wait that the Hub asks for does not count.
	patienceWithCache time.Duration
	retries           retry.Policy
	// maxRange is the most bytes that one request asks for.
	maxRange int64
}

// New reads the HF_* variables and the stored token.
func New() (*Client, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), defaultEndpoint), "/"))
	if err != nil || endpoint.Host == "" {
		return nil, fmt.Errorf("HF_ENDPOINT is not a URL; unset it, or write it like %s", defaultEndpoint)
	}
	// The Hub's clients use ~/.cache on macOS too.
	home := pathSetting(filepath.Join(pathSetting("~/.cache", "XDG_CACHE_HOME"), "huggingface"), "HF_HOME")
	token, err := findToken(home)
	if err != nil {
		return nil, err
	}
	cache, err := filepath.Abs(pathSetting(filepath.Join(home, "hub"), "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"))
	if err != nil {
		return nil, err
	}
	patience, _ := time.ParseDuration(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT") + "s")
	return &Client{
		endpoint:          endpoint,
		cache:             cache,
		offline:           isOn("HF_HUB_OFFLINE"),
		transport:         bearer{origin(endpoint), token},
		patience:          cmp.Or(max(patience, 0), defaultPatience),
		patienceWithCache: 10 * time.Second,
		retries:           retry.Default,
		maxRange:          defaultMaxRange,
	}, nil
}

func pathSetting(fallback string, variables ...string) string {
	path := fallback
	for _, variable := range slices.Backward(variables) {
		path = cmp.Or(os.ExpandEnv(os.Getenv(variable)), path)
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path+"/", "~/") {
		return filepath.Join(home, path[1:])
	}
	return path
}

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

func origin(u *url.URL) string {
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	return u.Scheme + "://" + strings.ToLower(u.Hostname()) + ":" + port
}

// URL is where the file at an address is served.
func (c *Client) URL(address Address) string {
	return fmt.Sprintf("%s/%s/resolve/%s/%s", c.endpoint, address.Repo,
		url.PathEscape(cmp.Or(address.Commit, address.revision())), (&url.URL{Path: address.Path}).EscapedPath())
}

// request is one GET.
type request struct {
	url, byteRange string
	// read gets a successful response, and owns its body unless it fails. If it fails with ErrUnreachable,
	// as a body does that breaks off or falls silent, the request is repeated like any other.
	read func(*http.Response) error
	// onWait, if set, is told of each wait for a busy server before it starts.
	onWait func(time.Duration)
}

// get sends a request, and repeats it after a passing fault or a rate limit.
func (c *Client) get(ctx context.Context, r request) error {
	outgoing, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	switch {
	case err != nil || outgoing.URL.Scheme != "http" && outgoing.URL.Scheme != "https":
		return errors.New("this is not an http or https URL; check its spelling")
	case c.offline && origin(outgoing.URL) == origin(c.endpoint):
		return errOffline
	}
	outgoing.Header.Set("User-Agent", "census")
	if r.byteRange != "" {
		outgoing.Header.Set("Range", "bytes="+r.byteRange)
		outgoing.Header.Set("Accept-Encoding", "identity")
	}
	outgoing.SetResponseHandler(func(response *http.Response) (err error) {
		if response.StatusCode/100 == 2 {
			err = r.read(response)
		} else {
			err = c.refusal(response)
		}
		if err != nil {
			_ = response.Body.Close()
		}
		return err
	})
	server, _ := servers.LoadOrStore([2]string{c.cache, origin(outgoing.URL)}, new(retry.Server))
	sender := retry.Sender{
		Policy: c.retries, Client: &http.Client{Transport: watchdog{c.transport, c.patience}},
		Server: server.(*retry.Server), Classify: classify, OnWait: r.onWait,
	}
	return sender.Do(outgoing)
}

// servers outlives the clients, of which a run makes many.
var servers sync.Map

// classify gets a refusal as the error that the response handler made of it.
func classify(ctx context.Context, response *http.Response, err error) (retry.Outcome, error) {
	if errors.As(err, new(*url.Error)) {
		err = networkError(ctx, err)
	}
	switch {
	case retry.IsBusy(response):
		return retry.Busy, err
	case errors.Is(err, ErrUnreachable):
		return retry.Fault, err
	}
	return retry.Final, err
}

// watchdog fails an attempt once the server falls silent, before or within the body.
// It lies below the retries, so that a pause between them is not taken for silence.
type watchdog struct {
	next     http.RoundTripper
	patience time.Duration
}

func (w watchdog) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(w.patience, func() { cancel(silence(w.patience)) })
	defer timer.Stop()

	response, err := w.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		cancel(nil)
		return nil, err
	}
	response.Body = &watchedBody{
		ReadCloser: response.Body, ctx: ctx, cancel: cancel, timer: timer, patience: w.patience,
	}
	return response, nil
}

type watchedBody struct {
	io.ReadCloser
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	defer b.timer.Stop()
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = networkError(b.ctx, err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
