package podman

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/runtime"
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

// Root implements runtime.Runtime. A container has a file system of its own.
func (*Client) Root(string) string { return "/" }

// Start starts a container. If it fails or is cancelled, none is left.
func (c *Client) Start(ctx context.Context, spec runtime.Spec) (runtime.Process, error) {
	if _, err := machine.This.Select(spec.GPU, spec.Device); err != nil {
		return nil, err
	}
	// With a name chosen here, the container can be removed even if the reply to its creation is lost.
	container := &Container{client: c, name: "census-" + strings.ToLower(rand.Text()[:16]), grace: spec.StopTimeout}
	create, err := createRequest(spec, container.name)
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
func (c *Container) start(ctx context.Context, spec runtime.Spec, create object) error {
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

// Wait returns once the container has ended and all its output is written.
func (c *Container) Wait(ctx context.Context) (runtime.Exit, error) {
	select {
	case <-ctx.Done():
		return runtime.Exit{}, context.Cause(ctx)
	case <-c.drained:
	}
	exit, err := runtime.Exit{}, c.outputErr
	if err == nil {
		exit, err = c.awaitExit(ctx)
	}
	if notFound(err) {
		return runtime.Exit{}, evidence.Problemf(evidence.CauseOther, "something else removed the container").
			Then("run census again; finished results are kept")
	} else if err != nil {
		return runtime.Exit{}, failure(ctx, "follow the container", err)
	}
	return exit, nil
}

// awaitExit polls, since podman's own wait also waits for its clean-up. Output ends moments before
// the exit is noted, so a container that goes on running has had its output cut.
func (c *Container) awaitExit(ctx context.Context) (runtime.Exit, error) {
	for pause := time.Millisecond; pause < patience/2; pause *= 2 {
		got, err := c.inspect(ctx)
		if state := got.State; err != nil || state.Status == "stopped" || state.Status == "exited" {
			return runtime.Exit{Code: state.ExitCode, OOMKilled: state.OOMKilled}, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return runtime.Exit{}, io.ErrUnexpectedEOF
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
func (c *Container) PeakMemory() int64 { return machine.This.PeakResident(strconv.Itoa(c.pid)) }
