package podman

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/containers/podman/v5/pkg/bindings"

	"census/harness/evidence"
	"census/harness/runtime"
)

// Client is the podman runtime. The zero value is ready.
type Client struct {
	mu sync.Mutex
	// version is empty until the client has connected.
	version string
	api     api
	// service is nil under CONTAINER_HOST, and while the client is not connected.
	service *service
}

// OwnService reports whether census starts the service, so that containers get its groups and limits.
func OwnService() bool { return os.Getenv("CONTAINER_HOST") == "" }

// Connect uses the socket in CONTAINER_HOST, or else starts a private service that ends with census.
func (c *Client) Connect(ctx context.Context) error {
	_, err := c.live(ctx)
	return err
}

// live connects if need be. It replaces a private service that has died, so that its containers can be removed.
func (c *Client) live(ctx context.Context) (api, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.service != nil && !c.service.answers() {
		c.disconnect()
	}
	if c.api.Connection == nil {
		if err := c.connect(ctx); err != nil {
			c.disconnect()
			return api{}, err
		}
	}
	return c.api, nil
}

func (c *Client) connect(ctx context.Context) (err error) {
	switch uri := os.Getenv("CONTAINER_HOST"); {
	case OwnService():
		c.service, err = startService(ctx)
		if err != nil {
			return err
		}
		if err := c.dial(ctx, "unix://"+c.service.socket()); err != nil {
			return failure(ctx, "reach podman's service", err)
		}
		return nil
	case strings.HasPrefix(uri, "unix://"):
		err = c.dial(ctx, uri)
		if err != nil && ctx.Err() == nil {
			return explain("reach podman at CONTAINER_HOST", err).
				Then("start that service, or unset CONTAINER_HOST and census starts its own")
		}
		return err
	}
	return evidence.Problemf(evidence.CauseOther,
		"CONTAINER_HOST is not a unix:// socket, but containers must mount this host's files").
		Then("unset it, or run census on that host")
}

func (c *Client) dial(ctx context.Context, uri string) error {
	connected, err := bindings.NewConnection(ctx, uri)
	if err != nil {
		return err
	}
	c.version = bindings.ServiceVersion(connected).String()
	c.api.Connection, err = bindings.GetClient(connected)
	return err
}

// Version is podman's.
func (c *Client) Version() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// Close ends the private service. It leaves containers alone.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disconnect()
}

func (c *Client) disconnect() {
	if c.service != nil {
		c.service.stop()
	}
	c.service, c.api = nil, api{}
}

func (c *Client) call(ctx context.Context, r request, reply any) error {
	api, err := c.live(ctx)
	if err != nil {
		return err
	}
	return api.call(ctx, r, reply)
}

// api is a connection to one life of the service.
type api struct{ *bindings.Connection }

// request is a call to the libpod API. A %s in its path stands for name.
type request struct {
	method, path, name string
	query              url.Values
	header             http.Header
	body               any
}

// open returns the body of a reply that is no error. The caller closes it.
func (a api) open(ctx context.Context, r request) (io.ReadCloser, error) {
	var body io.Reader
	if r.body != nil {
		encoded, err := json.Marshal(r.body)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	var names []string
	if r.name != "" {
		names = []string{r.name}
	}
	response, err := a.DoRequest(ctx, body, r.method, r.path, r.query, r.header, names...)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusBadRequest {
		defer func() { _ = response.Body.Close() }()
		refusal := &apiError{status: response.StatusCode}
		if json.NewDecoder(response.Body).Decode(refusal) != nil || refusal.Message == "" {
			refusal.Message = response.Status
		}
		return nil, refusal
	}
	return response.Body, nil
}

func (a api) call(ctx context.Context, r request, reply any) error {
	body, err := a.open(ctx, r)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	content, err := io.ReadAll(body)
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(content, reply)
}

// Describe takes podman a tenth of a second or more, since it asks the package manager about its helpers.
func (c *Client) Describe(ctx context.Context) (runtime.Info, error) {
	var reply struct {
		Host struct {
			OCIRuntime struct{ Name string }
			Security   struct{ Rootless bool }
		}
	}
	if err := c.call(ctx, request{method: http.MethodGet, path: "/info"}, &reply); err != nil {
		return runtime.Info{}, failure(ctx, "ask podman about itself", err)
	}
	return runtime.Info{Rootless: reply.Host.Security.Rootless, OCIRuntime: filepath.Base(reply.Host.OCIRuntime.Name)},
		nil
}
