package chat

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/redact"
)

// MaxReplyBytes is the longest reply that census reads.
const MaxReplyBytes = 64 << 20

// Client talks to one loaded server, one request at a time.
type Client struct {
	Endpoint *engine.Endpoint
	// Model is the name that goes in requests.
	Model string
	// Context is the most tokens in one request, or zero if the server does not say.
	Context int
	// Llama marks llama-server, which can report its progress through a prompt.
	Llama bool

	// ollama and mlx mark Ollama and mlx_lm.server.
	ollama, mlx bool

	session *engine.Session
	models  modelList
	alive   func()
	// arrived, if set, is shown each piece of a reply as it comes.
	arrived func(piece []byte)
	// attempted, if set, is called before each attempt at a request.
	attempted func()
	// unstreamed is set once the server has shown that it cannot stream a reply with its usage.
	unstreamed bool
	count      func(ctx context.Context, prompt string) (int, error)
}

// Protocol is the engine's own part of a server stage's protocol.
func Protocol(server engine.Server) evidence.Fields {
	if described, ok := server.(engine.UserServer); ok {
		return described.ServeProtocol()
	}
	return evidence.Fields{}
}

// Open returns a client for a server that meets the request, loading one if need be.
// The error is an *engine.ContextError if the server is known to have too little context.
func Open(ctx context.Context, s *engine.Session, server engine.Server, request engine.ServeRequest) (*Client, error) {
	endpoint, err := s.Serve(ctx, server, request)
	if err != nil {
		return nil, err
	}
	c := &Client{Endpoint: endpoint, Model: endpoint.Model, Context: endpoint.Context, session: s, alive: func() {}}
	if err := c.describe(ctx); err != nil {
		return nil, err
	}
	if c.Context > 0 && c.Context < request.Context {
		return nil, &engine.ContextError{Limit: c.Context}
	}
	return c, nil
}

// Step shows progress, and shows it again as a sign of life whenever the server sends something.
func (c *Client) Step(phase string, done, total int) {
	c.alive = func() { c.session.Progress(phase, int64(done), int64(total)) }
	c.alive()
}

// Body is the JSON of a request.
type Body map[string]any

// Request is one HTTP request.
type Request struct {
	Method, Path string
	Body         []byte
}

// Get is a request with no body.
func Get(path string) Request { return Request{Method: http.MethodGet, Path: path} }

// Post is a request with a JSON body.
func Post(path string, body Body) Request {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		panic(err) // bodies are census's own strings and numbers
	}
	return Request{http.MethodPost, path, bytes.TrimSpace(encoded.Bytes())}
}

// Response is a whole reply, of any status.
type Response engine.Response

// OK reports whether the status is 200.
func (r Response) OK() bool { return r.Status == http.StatusOK }

// Decode reads the JSON of a 200 reply, and reports whether there was one.
func (r Response) Decode(into any) bool { return r.OK() && json.Unmarshal(r.Body, into) == nil }

// Do sends a request, and repeats it after a rate limit or a passing fault.
// The error is for one that got no whole reply.
func (c *Client) Do(ctx context.Context, request Request) (Response, error) {
	return c.send(ctx, request, false)
}

// DoOnce is Do for a request whose fault would be a finding. It is repeated only where the server asks for that.
func (c *Client) DoOnce(ctx context.Context, request Request) (Response, error) {
	return c.send(ctx, request, true)
}

func (c *Client) send(ctx context.Context, request Request, keepFaults bool) (Response, error) {
	response, err := c.Endpoint.Send(ctx, engine.Exchange{
		Method: request.Method, Path: request.Path, Body: request.Body, KeepFaults: keepFaults,
		OnAttempt: c.attempted, OnWait: func(time.Duration) { c.alive() },
		Read: func(body io.Reader) ([]byte, error) {
			return io.ReadAll(io.TeeReader(io.LimitReader(body, MaxReplyBytes+1), heartbeat{c}))
		},
	})
	if err != nil {
		return Response{}, c.explain(ctx, request, err)
	}
	if len(response.Body) > MaxReplyBytes {
		return Response{}, notOpenAI("the reply to %s is over %d MiB", request.Path, MaxReplyBytes>>20)
	}
	return Response(response), nil
}

// Redact takes the API key out of something that the server said, before it is kept or shown.
func (c *Client) Redact(text string) string {
	return redact.NewSecrets([]string{c.Endpoint.Secret}, nil).Text(text)
}

// explain gives a dropped connection its cause, if that is the server's end.
func (c *Client) explain(ctx context.Context, request Request, err error) error {
	const timeToExit = 5 * time.Second
	if process := c.Endpoint.Process; process != nil {
		select {
		case <-process.Done():
			if err := process.Err(); err != nil {
				return err
			}
		case <-time.After(timeToExit):
		case <-ctx.Done():
		}
	}
	problem := evidence.Problemf(evidence.CauseOther, "the server did not answer %s: %v", request.Path, err).
		Then("its log should say why")
	return cmp.Or[error](context.Cause(ctx), &NoReply{problem})
}

// NoReply is a connection that failed or was dropped, for no reason that census can see.
type NoReply struct{ Problem *evidence.Problem }

func (e *NoReply) Error() string { return e.Problem.Error() }
func (e *NoReply) Unwrap() error { return e.Problem }

func notOpenAI(format string, args ...any) *evidence.Problem {
	return evidence.Problemf(evidence.CauseBadOutput, format, args...).
		Then("check that this server speaks the OpenAI routes")
}

type heartbeat struct{ *Client }

func (h heartbeat) Write(data []byte) (int, error) {
	if h.arrived != nil {
		h.arrived(data)
	}
	h.alive()
	return len(data), nil
}
