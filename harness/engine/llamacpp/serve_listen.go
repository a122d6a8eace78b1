package llamacpp

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"census/harness/engine"
	"census/harness/runtime"
)

const (
	socketDir  = "run/census"
	socketName = "llama.sock" // llama-server takes a host that ends in .sock for a unix socket
	usualPort  = 8080
)

// errNoSocket is a server that took the socket's path for a host name, as that of ik_llama.cpp does.
var errNoSocket = errors.New("this llama-server cannot listen on a unix socket")

// serverCommand makes llama-server's command from the flags that say where it listens.
type serverCommand func(listen ...string) engine.Command

// serveOnSocket is tried first, because a container then needs no network.
// A server binds before it loads its model, so finding out that it cannot costs little.
func serveOnSocket(ctx context.Context, s *engine.Session, newServer serverCommand) (*engine.Endpoint, error) {
	dir, err := os.MkdirTemp(s.Scratch, "socket")
	if err != nil {
		return nil, err
	}
	command := newServer("--host", s.Path(socketDir, socketName))
	command.Mounts = append(command.Mounts, runtime.Mount{Source: dir, Target: s.Path(socketDir), Writable: true})
	observe := command.OnStderr
	command.OnStderr = func(line string) error {
		if strings.HasPrefix(line, "couldn't bind to server socket") {
			return errNoSocket
		}
		return observe(line)
	}
	process, err := s.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	awaitFile(ctx, process, filepath.Join(dir, socketName))
	select {
	case <-process.Done():
		if errors.Is(process.Err(), errNoSocket) {
			return nil, errNoSocket
		}
	default:
	}
	// The wait for its health explains any other end.
	return &engine.Endpoint{
		URL: "http://localhost", Client: engine.SocketClient(filepath.Join(dir, socketName)), Process: process,
	}, nil
}

// awaitFile returns once the file exists, the process has ended or ctx is done.
func awaitFile(ctx context.Context, process *engine.Process, file string) {
	for {
		if _, err := os.Stat(file); err == nil {
			return
		}
		select {
		case <-process.Done():
			return
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// serveOnPort makes the server reachable on the host's loopback only.
func serveOnPort(ctx context.Context, s *engine.Session, newServer serverCommand) (*engine.Endpoint, error) {
	address, port, err := s.ListenAt(usualPort)
	if err != nil {
		return nil, err
	}
	command := newServer("--host", address, "--port", strconv.Itoa(port))
	command.Port = port
	process, err := s.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	return &engine.Endpoint{URL: "http://" + process.Address(), Client: engine.HTTPClient(""), Process: process}, nil
}
