package engine

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// served is the server that a session has running.
type served struct {
	request  ServeRequest
	endpoint *Endpoint
}

// Serve returns a loaded server that meets the request: the running one if it does, else a new one.
func (s *Session) Serve(ctx context.Context, server Server, request ServeRequest) (*Endpoint, error) {
	if s.served != nil && s.served.covers(request) {
		return s.served.endpoint, nil
	}
	s.Close()
	s.Progress("loading", 0, 0)
	started := time.Now()
	endpoint, err := server.Serve(ctx, s, request)
	if err != nil {
		return nil, err
	}
	s.served = &served{request, endpoint}
	if err := endpoint.awaitHealth(ctx); err != nil {
		s.Close()
		return nil, err
	}
	s.Phase("load", time.Since(started))
	return endpoint, nil
}

// Close stops the session's server, if it started one.
func (s *Session) Close() {
	if s.served != nil && s.served.endpoint.Process != nil {
		s.served.endpoint.Process.Stop()
	}
	s.served = nil
}

func (s *served) covers(request ServeRequest) bool {
	select {
	case <-s.endpoint.ended():
		return false
	default:
		return s.request.Context >= request.Context && s.request.Embeddings == request.Embeddings
	}
}

func (e *Endpoint) ended() <-chan struct{} {
	if e.Process == nil {
		return nil
	}
	return e.Process.Done()
}

func (e *Endpoint) awaitHealth(ctx context.Context) error {
	for {
		err := e.checkHealth(ctx)
		if err == nil || e.Process == nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-e.ended():
			if err := e.Process.Err(); err != nil {
				return err
			}
			return fmt.Errorf("the server ended before %s answered", e.Health)
		case <-time.After(25 * time.Millisecond):
		}
	}
}

func (e *Endpoint) checkHealth(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.URL+e.Health, nil)
	if err != nil {
		return err
	}
	response, err := e.Client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", e.Health, response.Status)
	}
	return nil
}
