package podman

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"census/harness/evidence"
	"census/harness/host"
)

// patience bounds a request that must finish even though the run was cancelled.
const patience = 2 * time.Minute

// Container is a container that has started.
type Container struct {
	client *Client
	// api is the service that carries the output. Once it dies, no later one can vouch for the run.
	api     api
	name    string
	address string
	pid     int
	record  evidence.Container
	grace   time.Duration

	output    io.Closer
	drained   chan struct{}
	outputErr error
}

// Start starts a container. If it fails or is cancelled, none is left.
func (c *Client) Start(ctx context.Context, spec Spec) (*Container, error) {
	if _, err := host.This.Select(spec.GPU, spec.Device); err != nil {
		return nil, err
	}
	// With a name chosen here, the container can be removed even if the reply to its creation is lost.
	container := &Container{client: c, name: "census-" + strings.ToLower(rand.Text()[:16]), grace: spec.StopTimeout}
	create, err := spec.createRequest(container.name)
	if err != nil {
		return nil, err
	}
	if container.api, err = c.live(ctx); err != nil {
		return nil, err
	}
	if err := container.start(ctx, spec, create); err != nil {
		return nil, errors.Join(failure(ctx, "start the container", err), container.Remove())
	}
	return container, nil
}

// start heeds ctx only between requests: podman carries on with one that is dropped, behind the removal's back.
func (c *Container) start(ctx context.Context, spec Spec, create object) error {
	steady, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	for _, step := range []func() error{
		func() error {
			return c.api.call(steady, request{method: http.MethodPost, path: "/containers/create", body: create}, nil)
		},
		func() error { return c.attach(steady, spec) },
		func() error { return c.describe(steady, spec) },
		func() error {
			return c.api.call(steady, request{method: http.MethodPost, path: "/containers/%s/start", name: c.name}, nil)
		},
	} {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// attach comes before the start, so that the first byte of output is caught.
func (c *Container) attach(ctx context.Context, spec Spec) error {
	// Older podman attaches only to a container that the runtime has set up.
	if err := c.api.call(ctx, request{method: http.MethodPost, path: "/containers/%s/init", name: c.name}, nil); err != nil {
		return err
	}
	// An upgraded connection outlives ctx.
	stream, err := c.api.open(ctx, request{
		method: http.MethodPost, path: "/containers/%s/attach", name: c.name,
		query:  url.Values{"stream": {"true"}, "stdin": {"false"}, "stdout": {"true"}, "stderr": {"true"}},
		header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}},
	})
	if err != nil {
		return err
	}
	c.output, c.drained = stream, make(chan struct{})
	go func() {
		defer close(c.drained)
		c.outputErr = demultiplex(stream, cmp.Or(spec.Stdout, io.Discard), cmp.Or(spec.Stderr, io.Discard))
	}()
	return nil
}

// demultiplex copies frames: a stream number, three zeros, a big-endian length and that many bytes.
func demultiplex(stream io.Reader, stdout, stderr io.Writer) error {
	frames, buffer := bufio.NewReaderSize(stream, 64<<10), make([]byte, 32<<10)
	for {
		var header [8]byte
		if _, err := io.ReadFull(frames, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		to, length := stderr, int64(binary.BigEndian.Uint32(header[4:]))
		if header[0] == 1 {
			to = stdout
		}
		if copied, err := io.CopyBuffer(to, io.LimitReader(frames, length), buffer); err != nil {
			return err
		} else if copied < length {
			return io.ErrUnexpectedEOF
		}
	}
}

// Wait returns once the container has ended and all its output is written.
func (c *Container) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-ctx.Done():
		return Exit{}, context.Cause(ctx)
	case <-c.drained:
	}
	var exit Exit
	err := c.outputErr
	if err == nil {
		err = c.api.call(ctx, request{method: http.MethodPost, path: "/containers/%s/wait", name: c.name, query: url.Values{"interval": {"2ms"}}}, &exit.Code)
	}
	if err == nil && exit.Code != 0 {
		var state inspection
		state, err = c.inspect(ctx)
		exit.OOMKilled = state.State.OOMKilled
	}
	if notFound(err) {
		return Exit{}, evidence.Problemf(evidence.CauseOther, "something else removed the container").Then("run census again; finished results are kept")
	} else if err != nil {
		return Exit{}, failure(ctx, "follow the container", err)
	}
	return exit, nil
}

// Remove stops the container gently and removes it, under a deadline of its own. No output is written after it.
func (c *Container) Remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), c.grace+patience)
	defer cancel()
	err := c.client.Remove(ctx, c.name)
	if c.output != nil {
		if err == nil {
			select {
			case <-c.drained:
			case <-ctx.Done():
			}
		}
		_ = c.output.Close()
		<-c.drained
	}
	return err
}

// Address is the host:port on loopback that reaches Spec.Port.
func (c *Container) Address() string { return c.address }

// Record is the container as podman set it up.
func (c *Container) Record() evidence.Container { return c.record }

// PeakMemory adds up the peak resident memory of the container's processes, while it runs.
func (c *Container) PeakMemory() (bytes int64, ok bool) {
	bytes = host.This.PeakResident(strconv.Itoa(c.pid))
	return bytes, bytes > 0
}

// Leftover is a container found by its label.
type Leftover struct {
	ID     string
	Labels map[string]string
}

// List finds the containers, running or not, that have a label: "name" or "name=value".
func (c *Client) List(ctx context.Context, label string) ([]Leftover, error) {
	filters, _ := json.Marshal(map[string][]string{"label": {label}}) // strings always encode
	var found []Leftover
	err := c.call(ctx, request{method: http.MethodGet, path: "/containers/json", query: url.Values{"all": {"true"}, "filters": {string(filters)}}}, &found)
	if err != nil {
		return nil, failure(ctx, "list containers", err)
	}
	return found, nil
}

// Remove gives a container its stop timeout to end, and removes it. One that is already gone is no error.
func (c *Client) Remove(ctx context.Context, id string) error {
	remove := request{method: http.MethodDelete, path: "/containers/%s", name: id, query: url.Values{"force": {"true"}, "v": {"true"}, "volumes": {"true"}}}
	err := c.call(ctx, remove, nil)
	if err != nil && !notFound(err) && ctx.Err() == nil {
		err = c.call(ctx, remove, nil) // the service may have died under the first try
	}
	if err != nil && !notFound(err) {
		return failure(ctx, "remove the container "+id, err)
	}
	return nil
}
