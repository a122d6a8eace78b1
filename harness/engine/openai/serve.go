package openai

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"census/harness/display"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/redact"
	"census/harness/runtime"
)

// What a command may hold in place of a setting.
const (
	pathPlaceholder    = "{path}"
	modelPlaceholder   = "{model}"
	hostPlaceholder    = "{host}"
	portPlaceholder    = "{port}"
	contextPlaceholder = "{context}"
)

var markers = []engine.Marker{engine.NewMarker(
	`(?i)out of memory|OutOfMemory|memory allocation of \d+ bytes failed|failed to allocate|available KV cache memory\W+\(`,
	evidence.CauseOutOfMemory, "the server ran out of memory",
	"serve a shorter context, or free the GPU with stop_units",
)}

// ServeProtocol implements engine.UserServer.
func (e *Engine) ServeProtocol() evidence.Fields {
	protocol := evidence.Fields{}
	if server := e.cfg.Server; server.Context > 0 {
		protocol["server.context"] = strconv.Itoa(int(server.Context))
	}
	if e.cfg.URL != "" {
		return protocol
	}
	protocol["server.command"] = display.Shell(redact.Args(e.cfg.Server.Command)...)
	return protocol
}

// baseURL takes the address with or without /v1, since OpenAI's own clients want it with.
func (e *Engine) baseURL() string {
	return strings.TrimSuffix(strings.TrimRight(e.cfg.URL, "/"), "/v1")
}

// Serve implements engine.Server. The config fixes the server, so of the request only Second matters.
func (e *Engine) Serve(ctx context.Context, s *engine.Session, request engine.ServeRequest) (*engine.Endpoint, error) {
	server := e.cfg.Server
	if limit := int(server.Context); limit > 0 && request.Context > limit {
		return nil, &engine.ContextError{Limit: limit}
	}
	endpoint := &engine.Endpoint{
		URL: e.baseURL(), Client: engine.HTTPClient(e.key()), Secret: e.key(),
		Health: cmp.Or(server.Health, chat.ModelsPath),
		Model:  s.Checkpoint.Model, Second: request.Second, Context: int(server.Context), Identity: engine.ByName,
	}
	if e.cfg.URL != "" {
		return endpoint, nil
	}

	address, port, err := s.ListenAt(server.Port)
	if err != nil {
		return nil, err
	}
	spec := runtime.Spec{Port: port}
	var path string
	spec.Mounts, path = mount(string(s.Checkpoint.Path), s.Files, s.Path("models/checkpoint"))
	if filepath.IsAbs(request.Second) {
		files, err := listFiles(request.Second)
		if err != nil {
			return nil, err
		}
		var more []runtime.Mount
		more, endpoint.Second = mount(request.Second, files, s.Path("models/second"))
		spec.Mounts = append(spec.Mounts, more...)
	}
	model := cmp.Or(s.Checkpoint.Model, "checkpoint")
	if e.mentions(modelPlaceholder) {
		endpoint.ListedAs = []string{model}
	}
	if s.Checkpoint.Path != "" {
		endpoint.Identity = engine.ByFile
		endpoint.ListedAs = append(endpoint.ListedAs, path)
	}
	fill := strings.NewReplacer(pathPlaceholder, path, modelPlaceholder, model, hostPlaceholder, address,
		portPlaceholder, strconv.Itoa(port), contextPlaceholder, strconv.Itoa(int(server.Context)))
	for _, word := range server.Command {
		spec.Args = append(spec.Args, fill.Replace(word))
	}
	spec.Entrypoint, spec.Args = spec.Args[:1], spec.Args[1:]
	knobs := e.cfg.KnobsFor(s.Checkpoint)
	for name, value := range knobs {
		knobs[name] = fill.Replace(value)
	}
	spec.Args, spec.Env = append(spec.Args, knobs.Flags()...), knobs.Variables()

	if endpoint.Process, err = s.Start(ctx, engine.Command{Spec: spec, Markers: markers}); err != nil {
		return nil, err
	}
	endpoint.URL = "http://" + endpoint.Process.Address()
	if s.Image.IsNative() {
		// The runtime watches for this too, but a quick server could get a prompt before it has looked.
		endpoint.Loaded = func(context.Context) error { return machine.CheckLoopbackOnly(machine.This.Listeners(port)) }
	}
	return endpoint, nil
}

// Programs implements engine.Native. Any word of the command may be a program, since the command may be a shell's.
// Any other file that it names, such as a script or a template, would have been part of an image, so it counts too.
func (e *Engine) Programs(searched []string) (files []string, _ error) {
	command := e.cfg.Server.Command
	searched = append(slices.Clone(searched), filepath.SplitList(os.Getenv("PATH"))...)
	if _, found := runtime.Find(searched, command[0]); !found {
		return nil, evidence.Problemf(evidence.CauseMissingImage, "there is no program %s", command[0]).
			Then("install it, or name its folder under `programs`")
	}
	words := slices.Concat(command[:1], strings.Fields(strings.Join(command[1:], " ")))
	for i, word := range words {
		program, found := runtime.Find(searched, word)
		if !found {
			if isFile(word) && !keyFileFlag.MatchString(words[i-1]) {
				files = append(files, word)
			}
			continue
		}
		files = append(files, program)
		if target, err := filepath.EvalSymlinks(program); err == nil &&
			slices.Contains(libllama.Programs, filepath.Base(word)) {
			files = append(files, libllama.Near(filepath.Dir(target))...)
		}
	}
	return files, nil
}

// keyFileFlag names a file that moves no number, and whose hash must not be published.
var keyFileFlag = regexp.MustCompile(`(?i)^-.*(key|token-?file|secret|password)`)

func isFile(word string) bool {
	info, err := os.Stat(word)
	return err == nil && filepath.IsAbs(word) && info.Mode().IsRegular()
}
