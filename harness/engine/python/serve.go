package python

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"

	"census/harness/engine"
)

const (
	serverSocket = "vllm.sock"
	servedName   = "checkpoint"
)

// Server is the vllm engine, which also serves.
type Server struct{ *Engine }

// Serve implements engine.Server. The server listens on a unix socket, so a container has no network.
func (e Server) Serve(ctx context.Context, s *engine.Session, request engine.ServeRequest) (*engine.Endpoint, error) {
	limit, err := e.declaredContext(s)
	if err != nil {
		return nil, err
	}
	if limit > 0 && request.Context > limit {
		return nil, &engine.ContextError{Limit: limit}
	}
	tokens := request.Context + request.Spare
	tokens = min(tokens, cmp.Or(limit, tokens))
	dir, err := os.MkdirTemp(s.Scratch, "socket")
	if err != nil {
		return nil, err
	}
	_, options := e.knobs(s.Checkpoint)
	words := append([]string{
		"-m", "vllm.entrypoints.cli.main", "serve", s.Path(checkpointDir), "--uds", s.Path(workDir, serverSocket),
		"--served-model-name", servedName, "--max-model-len", strconv.Itoa(tokens),
	}, options.Flags()...)
	process, err := s.Start(ctx, e.newCommand(s, dir, true, words...))
	if err != nil {
		return nil, err
	}
	return &engine.Endpoint{
		URL: "http://localhost", Client: engine.SocketClient(filepath.Join(dir, serverSocket)), Health: "/health",
		Model: servedName, Process: process, Tailored: true, ModelContext: limit,
	}, nil
}
