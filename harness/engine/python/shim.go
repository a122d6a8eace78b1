package python

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"census/harness/engine"
	"census/harness/evidence"
)

//go:embed census_shim.py
var shimSource []byte

const (
	shimFile, shimSocket = "census_shim.py", "shim.sock"
	// A reply may have minReplyBytes, and more for a long request: a byte of text can become a token of 8 digits.
	minReplyBytes, replyBytesPerRequestByte = 16 << 20, 10
	// lastWordsTime is how long a shim that has hung up gets to print why.
	lastWordsTime = 10 * time.Second
)

// shim is a running census_shim.py. It answers one request at a time.
type shim struct {
	*engine.Session
	// dir is its workDir on this host.
	dir      string
	process  *engine.Process
	listener *net.UnixListener
	control  net.Conn
}

// args are the arguments of a request.
type args map[string]any

// startShim returns once the shim has connected. Cancelling ctx ends the shim.
func (e *Engine) startShim(ctx context.Context, s *engine.Session, loads bool) (_ *shim, err error) {
	sh := &shim{Session: s}
	defer func() {
		if err != nil {
			sh.close()
		}
	}()
	if sh.dir, err = os.MkdirTemp(s.Scratch, "shim"); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(sh.dir, shimFile), shimSource, 0o600); err != nil {
		return nil, err
	}
	sh.listener, err = engine.WithShortPath(
		filepath.Join(sh.dir, shimSocket),
		func(path string) (*net.UnixListener, error) {
			return net.ListenUnix("unix", &net.UnixAddr{Name: path})
		},
	)
	if err != nil {
		return nil, err
	}
	command := e.newCommand(s, sh.dir, loads, s.Path(workDir, shimFile))
	command.Env["CENSUS_SOCKET"] = s.Path(workDir, shimSocket)
	// vLLM's workers import the shim by name.
	command.Env["PYTHONPATH"] = strings.TrimSuffix(s.Path(workDir)+":"+cmp.Or(command.Env["PYTHONPATH"],
		s.Image.Env["PYTHONPATH"]), ":")
	command.StopTimeout = time.Second // it has nothing to save
	if sh.process, err = s.Start(ctx, command); err != nil {
		return nil, err
	}
	go func() {
		select {
		case <-ctx.Done():
			sh.process.Stop()
		case <-sh.process.Done():
		}
		_ = sh.listener.Close() // which ends a wait for a shim that never connects
	}()
	if sh.control, err = sh.listener.Accept(); err != nil {
		return nil, sh.explain(ctx, err)
	}
	return sh, nil
}

func (sh *shim) close() {
	if sh.control != nil {
		_ = sh.control.Close()
	}
	if sh.process != nil {
		sh.process.Stop()
	}
	if sh.listener != nil {
		_ = sh.listener.Close()
	}
	_ = os.RemoveAll(sh.dir) // else it goes with the session
}

// call sends a request, and decodes the answer into reply.
func (sh *shim) call(ctx context.Context, do string, with args, reply any) error {
	request, err := json.Marshal(args{"do": do, "with": with})
	if err != nil {
		return err
	}
	if _, err := sh.control.Write(append(request, '\n')); err != nil {
		return sh.explain(ctx, err)
	}
	limit := minReplyBytes + replyBytesPerRequestByte*len(request)
	answer := bufio.NewScanner(sh.control) // nothing follows an answer, so nothing is lost with its buffer
	answer.Buffer(nil, limit)
	if !answer.Scan() {
		if errors.Is(answer.Err(), bufio.ErrTooLong) {
			return badOutput("answered %s with over %d MiB", do, limit>>20)
		}
		return sh.explain(ctx, cmp.Or(answer.Err(), io.ErrUnexpectedEOF))
	}
	if err := json.Unmarshal(answer.Bytes(), reply); err != nil {
		return badOutput("answered %s with something else than it should", do)
	}
	return nil
}

// explain gives the reason for a broken connection.
func (sh *shim) explain(ctx context.Context, broken error) error {
	select {
	case <-ctx.Done():
	case <-sh.process.Done():
	case <-time.After(lastWordsTime):
		return badOutput("hung up: %v", broken)
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return cmp.Or(sh.process.Err(), badOutput("ended before it had answered"))
}

func badOutput(format string, values ...any) error {
	return evidence.Problemf(evidence.CauseBadOutput, "the engine "+format, values...).
		Then("its log, stored with this result, may say why")
}
