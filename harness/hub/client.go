// Package hub reads from the Hugging Face Hub, and from plain URLs. It shares its
// settings, its cache and that cache's locks with the huggingface_hub client. The
// token goes to the Hub's own origin alone, and no error holds a URL's query.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultPatience = 30 * time.Second
)

// Client is safe for concurrent use.
type Client struct {
	endpoint *url.URL
	cache    string
	offline  bool
	http     *http.Client
	// patience is how long a server may say nothing.
	patience time.Duration
	// patienceWithCache is how long pinning may take in all, where the cache has an answer.
	patienceWithCache time.Duration
	// backoff is the pause before the first retry.
	backoff time.Duration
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
		http:              &http.Client{Transport: bearer{origin(endpoint), token}},
		patience:          cmp.Or(max(patience, 0), defaultPatience),
		patienceWithCache: 10 * time.Second,
		backoff:           250 * time.Millisecond,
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

func findToken(home string) (string, error) {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return "", nil
	}
	token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
	if token == "" {
		stored, err := os.ReadFile(pathSetting(filepath.Join(home, "token"), "HF_TOKEN_PATH"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("read the Hub's token: %w; set HF_TOKEN, or HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to go without", err)
		}
		token = string(stored)
	}
	return strings.Trim(token, "\ufeff \t\r\n"), nil
}

// bearer decides on the token for each hop. net/http would keep it for a subdomain or another port.
type bearer struct{ origin, token string }

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Del("Referer") // after a redirect it holds the last URL's query, which may be a key
	if b.token != "" && origin(request.URL) == b.origin {
		request.Header.Set("Authorization", "Bearer "+b.token)
	}
	return http.DefaultTransport.RoundTrip(request)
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

// get returns a successful response, whose body fails once the server falls silent.
func (c *Client) get(ctx context.Context, target, byteRange string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{ctx: ctx, cancel: cancel, patience: c.patience}
	body.timer = time.AfterFunc(c.patience, func() { cancel(silence(c.patience)) })
	defer body.timer.Stop()

	response, err := c.send(ctx, target, byteRange)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser, response.Body = response.Body, body
	if response.StatusCode/100 != 2 {
		_ = body.Close()
		return nil, c.refusal(response)
	}
	return response, nil
}

func (c *Client) send(ctx context.Context, target, byteRange string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	switch {
	case err != nil || request.URL.Scheme != "http" && request.URL.Scheme != "https":
		return nil, errors.New("this is not an http or https URL; check its spelling")
	case c.offline && origin(request.URL) == origin(c.endpoint):
		return nil, errOffline
	}
	request.Header.Set("User-Agent", "census")
	if byteRange != "" {
		request.Header.Set("Range", "bytes="+byteRange)
		request.Header.Set("Accept-Encoding", "identity")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, networkError(ctx, err)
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

// retry gives a passing fault three more tries.
func (c *Client) retry(ctx context.Context, try func() error) error {
	for pause := c.backoff; ; pause *= 2 {
		err := try()
		if !errors.Is(err, ErrUnreachable) || errors.Is(err, errOffline) || pause > 4*c.backoff {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
