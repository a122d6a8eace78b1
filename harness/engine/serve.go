package engine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	"census/harness/evidence"
	"census/harness/retry"
)

// ServeRequest is what a stage needs of a server.
type ServeRequest struct {
	// Context is the least context length, in tokens, of a single request.
	Context int
	// Spare is context beyond that, wanted as far as the model has it.
	Spare      int
	Embeddings bool
	// Exact refuses a running server that was set up for a longer context, since that holds more memory.
	Exact bool
	// Second is another checkpoint on this host that the server should be able to open.
	Second string
}

// Endpoint is a server and the way to it.
type Endpoint struct {
	// URL has no trailing slash and no /v1. Client reaches it, with any API key.
	URL    string
	Client *http.Client
	// Secret is that key, to be taken out of whatever the server says.
	Secret string
	// Health is the path that answers 200 once the model is loaded.
	Health string
	// Model is the name to put in requests. If it is empty, the name comes from the server's list of models.
	Model string
	// ListedAs are the names and paths by which the checkpoint can be recognised in that list, the surest first.
	ListedAs []string
	Identity Identity
	// Process is nil for a server that census did not start.
	Process *Process
	// Tailored marks a server that was set up for its ServeRequest. Any other is
	// as the config made it, so loading it again would change nothing.
	Tailored bool
	// ModelContext is the most that such a server could be set up for, or zero if that is unknown.
	ModelContext int
	// Second is the request's Second as the server sees it, or empty if it cannot.
	Second string
	// Loaded, if set, runs once Health answers. It may fill in the fields below, or refuse the server.
	Loaded func(ctx context.Context) error

	// Context is the most tokens in one request. Zero leaves it to the server's list of models.
	Context int
	// CacheBytes is the size of the KV cache, or zero if the server does not say.
	CacheBytes int64
	// Effective is what the server said of itself. Every job that uses it records this.
	Effective evidence.Fields
	// LoadTime is set by Session.Serve for a server that census started.
	LoadTime time.Duration

	retries *retry.Server
}

// Identity is how census knows that a server's answers come from the checkpoint.
type Identity int

const (
	// ByEngine means that the engine itself loaded the checkpoint, and lists it first.
	ByEngine Identity = iota
	// ByFile means that the user's command was given the checkpoint's files. It may serve other models too.
	ByFile
	// ByName means that only the model's name ties the server to the checkpoint.
	ByName
)

// UserServer is a Server that the user's config describes, so census cannot tell beforehand what it offers.
type UserServer interface {
	// ServeProtocol is those of its settings that can move the numbers.
	ServeProtocol() evidence.Fields
}

// ContextError is a request for more context than the model or its server has.
type ContextError struct{ Limit int }

func (e *ContextError) Error() string {
	return fmt.Sprintf("past the %d tokens of context that the model or its server has", e.Limit)
}

// served is the server that a session has running.
type served struct {
	request  ServeRequest
	endpoint *Endpoint
}

// Serve returns a loaded server that meets the request: the running one if it does, else a new one.
func (s *Session) Serve(ctx context.Context, server Server, request ServeRequest) (*Endpoint, error) {
	if s.served == nil || !s.served.covers(request) {
		s.Close()
		if err := s.load(ctx, server, request); err != nil {
			s.Close()
			return nil, err
		}
	}
	if limit := s.served.endpoint.ModelContext; limit > 0 && request.Context > limit {
		return nil, &ContextError{limit}
	}
	for name, value := range s.served.endpoint.Effective {
		s.Effective(name, value)
	}
	return s.served.endpoint, nil
}

func (s *Session) load(ctx context.Context, server Server, request ServeRequest) error {
	s.Progress("loading", 0, 0)
	started := time.Now()
	endpoint, err := server.Serve(ctx, s, request)
	if err != nil {
		return err
	}
	s.served = &served{request, endpoint}
	if err := endpoint.awaitHealth(ctx); err != nil {
		if ctx.Err() != nil && endpoint.Process != nil && endpoint.Process.Address() != "" {
			s.Noticef("%s never answered; once loaded, the server must listen on %s",
				endpoint.Health, s.whereToListen())
		}
		return err
	}
	if endpoint.Process != nil {
		endpoint.LoadTime = time.Since(started)
		s.Phase("load", endpoint.LoadTime)
	}
	if endpoint.Loaded != nil {
		return endpoint.Loaded(ctx)
	}
	return nil
}

// Close stops the session's server, if it started one.
func (s *Session) Close() {
	if s.served != nil && s.served.endpoint.Process != nil {
		s.served.endpoint.Process.Stop()
	}
	s.served = nil
}

func (s *served) covers(request ServeRequest) bool {
	if s.endpoint.hasEnded() {
		return false
	}
	if request.Second != "" && request.Second != s.request.Second {
		return false
	}
	limit := cmp.Or(s.endpoint.ModelContext, math.MaxInt)
	has, wanted := min(s.request.Context+s.request.Spare, limit), min(request.Context+request.Spare, limit)
	fits := has == wanted || has > wanted && !request.Exact
	return !s.endpoint.Tailored || s.request.Embeddings == request.Embeddings && fits
}

// PeakBytes is the most host memory that the server has held so far, or zero if that cannot be seen.
func (e *Endpoint) PeakBytes() int64 {
	if e.Process == nil {
		return 0
	}
	return e.Process.container.PeakMemory()
}

func (e *Endpoint) ended() <-chan struct{} {
	if e.Process == nil {
		return nil
	}
	return e.Process.Done()
}
