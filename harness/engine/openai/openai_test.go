package openai

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/runtime"
)

func parse(t *testing.T, dir, text string) (*Engine, *config.Config) {
	t.Helper()
	cfg, err := config.Parse(filepath.Join(dir, "census.yaml"), []byte("engine: openai\ncache: c\n"+text))
	require.NoError(t, err)
	return New(cfg), cfg
}

func touch(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
}

// specOf is the container that would serve the first checkpoint.
func specOf(t *testing.T, e *Engine, request engine.ServeRequest) (spec runtime.Spec) {
	t.Helper()
	require.NoError(t, e.cfg.Err())
	files, err := e.Files(e.cfg.Checkpoints[0])
	require.NoError(t, err)
	s := &engine.Session{Checkpoint: e.cfg.Checkpoints[0], Files: files}
	s.Launch = func(_ context.Context, launched runtime.Spec) (runtime.Process, error) {
		spec = launched
		return nil, engine.ErrDryRun
	}
	_, err = e.Serve(t.Context(), s, request)
	require.ErrorIs(t, err, engine.ErrDryRun)
	return spec
}

func TestNoSettingIsDroppedInSilence(t *testing.T) {
	const (
		running = "url: http://127.0.0.1:1\ncheckpoints: {m: {model: x}}\n"
		image   = "image: i\ncheckpoints: {m: m.gguf}\n"
		onHost  = "runtime: host\ncheckpoints: {m: m.gguf}\n"
		served  = image + "server: {port: 1, command: [s, '{path}']}\n"
	)
	for text, want := range map[string]string{
		running + "knobs: {a: 1}":           "knobs: census does not start",
		running + "gpu: rocm":               "gpu: census does not start",
		running + "server: {command: [s]}":  "server.command: census does not start",
		running + "server: {health: ready}": "server.health: write a path",

		"url: 127.0.0.1:1\ncheckpoints: {m: {model: x}}":            "url: write the server's address",
		"url: http://me:pw@127.0.0.1\ncheckpoints: {m: {model: x}}": "url: leave out any password",
		"url: http://127.0.0.1\ncheckpoints: {m: m.gguf}":           "m.path: census cannot know",

		image + "server: {port: 1}":                                           "server.command: give the program",
		image + "server: {command: [s, '{path}']}":                            "server.port: give the port",
		image + "server: {port: 1, command: [s]}":                             "would never get the checkpoint",
		image + "server: {port: 1, command: [s, '{path}', '{context}']}":      "server.context: the command has",
		image + "server: {port: 1, command: [s, '{path}', --host=localhost]}": "listen on 0.0.0.0",

		onHost + "server: {command: [s, '{path}', '{host}']}": "census chooses where the server listens",
		onHost + "server: {command: [s, '{path}', '{port}']}": "census chooses where the server listens",

		image + "server: {port: 1, command: [sh, -c, 's {path}']}\nknobs: {a: 1}": "a shell would drop",
		served + "knobs: {--a: 1}":   "a long flag without its dashes",
		served + "knobs: {a: false}": "`false` is no flag",
	} {
		_, cfg := parse(t, ".", text)
		assert.ErrorContains(t, cfg.Err(), want, text)
	}
}

func TestCommandKnobsAndShards(t *testing.T) {
	dir := t.TempDir()
	touch(t, dir, "m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "other.gguf")
	e, _ := parse(t, dir, `
image: i
server: {port: 8000, context: 4k, command: [s, "{path}", "--at={port}", "{context}", "{model}", --api-key, hush]}
knobs: {eager: true, scale: 1e3, THREADS: 2}
checkpoints: {m: {path: m-00001-of-00002.gguf, knobs: {THREADS: 4}}}`)
	spec := specOf(t, e, engine.ServeRequest{Second: filepath.Join(dir, "other.gguf")})
	assert.Equal(t, []string{"s"}, spec.Entrypoint)
	assert.Equal(t, []string{
		"/models/checkpoint/m-00001-of-00002.gguf", "--at=8000", "4096", "checkpoint", "--api-key", "hush", "--eager",
		"--scale", "1e3",
	}, spec.Args)
	assert.Equal(t, map[string]string{"THREADS": "4"}, spec.Env)
	assert.Equal(t, []runtime.Mount{
		{Source: filepath.Join(dir, "m-00001-of-00002.gguf"), Target: "/models/checkpoint/m-00001-of-00002.gguf"},
		{Source: filepath.Join(dir, "m-00002-of-00002.gguf"), Target: "/models/checkpoint/m-00002-of-00002.gguf"},
		{Source: filepath.Join(dir, "other.gguf"), Target: "/models/second/other.gguf"},
	}, spec.Mounts)
	assert.NotContains(t, e.ServeProtocol()["server.command"], "hush")
	assert.Contains(t, e.ServeProtocol()["server.command"], "{path}")
}

func TestKnobsMayHoldPlaceholders(t *testing.T) {
	dir := t.TempDir()
	touch(t, dir, "m.gguf")
	e, _ := parse(t, dir, `
image: i
server: {port: 8000, command: [s, "{path}"]}
knobs: {port: "{port}", ADDRESS: "{host}"}
checkpoints: {m: m.gguf}`)
	spec := specOf(t, e, engine.ServeRequest{})
	assert.Equal(t, []string{"--port", "8000"}, spec.Args[1:])
	assert.Equal(t, map[string]string{"ADDRESS": "0.0.0.0"}, spec.Env)
}

func TestProgramsAreTheFilesThatTheCommandNames(t *testing.T) {
	dir := t.TempDir()
	touch(t, dir, "run", "serve.py", "keys")
	require.NoError(t, os.Chmod(filepath.Join(dir, "run"), 0o700))
	e, _ := parse(t, dir, "runtime: host\ncheckpoints: {m: {model: x}}\n"+
		"server: {command: [run, "+dir+"/serve.py, --api-key-file, "+dir+
		"/keys, --log-file, /dev/null, '{host}', '{port}']}")
	files, err := e.Programs([]string{dir})
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(dir, "run"), filepath.Join(dir, "serve.py")}, files)
}

// idleContainer is a stand-in for a container that runs until it is removed.
type idleContainer struct {
	runtime.Process
	removed chan struct{}
}

func (c idleContainer) Address() string { return "127.0.0.1:1" }

func (c idleContainer) Remove() error {
	close(c.removed)
	return nil
}

func (c idleContainer) Wait(ctx context.Context) (runtime.Exit, error) {
	select {
	case <-c.removed:
	case <-ctx.Done():
	}
	return runtime.Exit{}, nil
}

func TestWhatTiesAServerToItsCheckpoint(t *testing.T) {
	const (
		file    = "image: i\ncheckpoints: {m: m.gguf}\n"
		name    = "checkpoints: {m: {model: x}}\n"
		mounted = "/models/checkpoint/m.gguf"
	)
	dir := t.TempDir()
	touch(t, dir, "m.gguf")
	for _, c := range []struct {
		config   string
		identity engine.Identity
		listedAs []string
	}{
		{name + "url: http://127.0.0.1:1", engine.ByName, nil},
		{name + "image: i\nserver: {port: 1, command: [s, '{model}']}", engine.ByName, []string{"x"}},
		{file + "server: {port: 1, command: [s, '{path}']}", engine.ByFile, []string{mounted}},
		{file + "server: {port: 1, command: [s, '{path}', '{model}']}", engine.ByFile, []string{"checkpoint", mounted}},
	} {
		e, cfg := parse(t, dir, c.config)
		require.NoError(t, cfg.Err())
		files, err := e.Files(cfg.Checkpoints[0])
		require.NoError(t, err)
		s := &engine.Session{Checkpoint: cfg.Checkpoints[0], Files: files}
		s.Launch = func(context.Context, runtime.Spec) (runtime.Process, error) {
			return idleContainer{removed: make(chan struct{})}, nil
		}
		endpoint, err := e.Serve(t.Context(), s, engine.ServeRequest{})
		require.NoError(t, err)
		assert.Equal(t, c.identity, endpoint.Identity, c.config)
		assert.Equal(t, c.listedAs, endpoint.ListedAs, c.config)
	}
}

func TestAFolderIsItsVisibleFiles(t *testing.T) {
	dir := t.TempDir()
	touch(t, dir, "real/config.json", "real/pooling/config.json", "real/.gitattributes", "real/.git/lfs/object",
		"empty/.keep")
	require.NoError(t, os.Symlink("real", filepath.Join(dir, "m")))
	e, cfg := parse(t, dir,
		"image: i\nserver: {port: 1, command: [s, '{path}']}\nreference: m\ncheckpoints: {m: m, empty: empty}")
	spec := specOf(t, e, engine.ServeRequest{})
	assert.Equal(t, []string{"/models/checkpoint"}, spec.Args)
	assert.Equal(t, []runtime.Mount{
		{Source: filepath.Join(dir, "m/config.json"), Target: "/models/checkpoint/config.json"},
		{Source: filepath.Join(dir, "m/pooling/config.json"), Target: "/models/checkpoint/pooling/config.json"},
	}, spec.Mounts)
	_, err := e.Files(cfg.Checkpoints[1])
	assert.ErrorContains(t, err, "is empty")
}

func TestTheKeyGoesToNoOtherOrigin(t *testing.T) {
	var strayed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Store(true) }))
	defer elsewhere.Close()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer hush", r.Header.Get("Authorization"))
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	}))
	defer origin.Close()

	e, cfg := parse(t, ".", "url: "+origin.URL+"\nserver: {api_key: hush}\ncheckpoints: {m: {model: x}}")
	endpoint, err := e.Serve(t.Context(), &engine.Session{Checkpoint: cfg.Checkpoints[0]}, engine.ServeRequest{})
	require.NoError(t, err)
	response, err := endpoint.Client.Get(endpoint.URL + endpoint.Health)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusTemporaryRedirect, response.StatusCode)
	assert.False(t, strayed.Load())
}
