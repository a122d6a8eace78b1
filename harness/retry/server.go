package retry

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"
)

type noticesKey struct{}

// WithNotices has printf tell the user when a request waits for a server. Otherwise the line goes
// to standard error, where a progress bar may draw over it.
func WithNotices(ctx context.Context, printf func(format string, args ...any)) context.Context {
	return context.WithValue(ctx, noticesKey{}, printf)
}

// Noticef tells the user why a request is being repeated.
func Noticef(ctx context.Context, format string, args ...any) {
	if printf, ok := ctx.Value(noticesKey{}).(func(string, ...any)); ok {
		printf(format, args...)
		return
	}
	_, _ = fmt.Fprintf(os.Stderr, "census: "+format+"\n", args...)
}

// Server is shared by all requests to one server, so that thirty files neither announce
// the same wait thirty times nor each wait in vain in turn. The zero value is ready.
type Server struct {
	mu                         sync.Mutex
	noticedUntil, givenUpUntil time.Time
}

// claimNotice reports whether the user has yet to be told of a wait that starts now.
func (s *Server) claimNotice(wait time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.noticedUntil) {
		return false
	}
	s.noticedUntil = time.Now().Add(wait)
	return true
}

// giveUp keeps other requests from waiting for a while. They are still sent once.
func (s *Server) giveUp(period time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.givenUpUntil = time.Now().Add(period)
}

func (s *Server) givenUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.givenUpUntil)
}
