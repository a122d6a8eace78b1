// Package openai is the engine for any server of the OpenAI routes: one that census
// starts, or one that is already running.
package openai

import (
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/model"
)

// Definition is this engine's entry in the list of engines.
var Definition = engine.Definition{
	Name: "openai", Formats: []model.Format{model.GGUF, model.Folder},
	New: func(cfg *config.Config) engine.Engine { return New(cfg) },
}

// Engine serves checkpoints, and does nothing else: the routes give no probabilities for a prompt's tokens.
type Engine struct {
	cfg *config.Config
}

// New reports with cfg.Problemf every setting that is missing, or that could have no effect.
func New(cfg *config.Config) *Engine {
	e := &Engine{cfg}
	if health := cfg.Server.Health; health != "" && !strings.HasPrefix(health, "/") {
		cfg.Problemf("server.health", "write a path that starts with a slash, such as /health")
	}
	if strings.ContainsFunc(e.key(), unicode.IsControl) {
		cfg.Problemf("server.api_key", "the key holds a line end or another control character; remove it")
	}
	for _, checkpoint := range cfg.Checkpoints {
		e.refuse("checkpoints."+checkpoint.Name+".", "engine openai has no use for this; remove it", "ngram_table",
			"tokenizer", "accept_verify")
	}
	if cfg.URL != "" {
		e.checkRunning()
	} else {
		e.checkStarted()
	}
	return e
}

// key is the API key. One read from a file often ends in a line end.
func (e *Engine) key() string { return strings.TrimSpace(e.cfg.Server.APIKey) }

func (e *Engine) refuse(prefix, reason string, names ...string) {
	for _, name := range names {
		if e.cfg.Has(prefix + name) {
			e.cfg.Problemf(prefix+name, "%s", reason)
		}
	}
}

func (e *Engine) checkRunning() {
	cfg := e.cfg
	switch address, err := url.Parse(cfg.URL); {
	case err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https":
		cfg.Problemf("url", "write the server's address, such as http://127.0.0.1:8080")
	case address.User != nil || strings.ContainsAny(cfg.URL, "?#"):
		cfg.Problemf("url", "leave out any password or query; a key goes in server.api_key")
	}
	const notOurs = "census does not start the server at `url`, so this could have no effect; remove it"
	e.refuse("", notOurs, "server.command", "server.port", "devices", "programs")
	if cfg.GPU != config.NoGPU {
		cfg.Problemf("gpu", notOurs)
	}
	if len(cfg.Knobs) > 0 {
		cfg.Problemf("knobs", notOurs)
	}
	for _, checkpoint := range cfg.Checkpoints {
		prefix := "checkpoints." + checkpoint.Name + "."
		e.refuse(prefix, notOurs, "knobs", "image", "programs", "n-gpu-layers", "sha256")
		if checkpoint.Path != "" {
			cfg.Problemf(prefix+"path",
				"census cannot know which file a running server reads; write `model:` with a name that it serves")
		}
	}
}

var (
	flagName    = regexp.MustCompile(`^[a-z][a-z0-9._-]*$`)
	ownLoopback = regexp.MustCompile(`--host[ =](127\.0\.0\.1|localhost)\b`)
)

// mentions reports whether the server's command holds the placeholder.
func (e *Engine) mentions(placeholder string) bool {
	return slices.ContainsFunc(e.cfg.Server.Command, func(word string) bool {
		return strings.Contains(word, placeholder)
	})
}

func (e *Engine) checkStarted() {
	cfg, server := e.cfg, e.cfg.Server
	if len(server.Command) == 0 {
		cfg.Problemf("server.command", `give the program that serves, as in [vllm, serve, "{path}", --port, "{port}"]`)
	}
	if cfg.Runtime == config.Host {
		e.checkListensOnHost()
	} else {
		e.checkListensInContainer()
	}
	if e.mentions(contextPlaceholder) && server.Context == 0 {
		cfg.Problemf("server.context", "the command has %s; give a number of tokens here", contextPlaceholder)
	}
	e.checkKnobs("knobs.", cfg.Knobs)
	for _, checkpoint := range cfg.Checkpoints {
		setting := "checkpoints." + checkpoint.Name
		e.checkKnobs(setting+".knobs.", checkpoint.Knobs)
		switch hasPath := checkpoint.Path != ""; {
		case hasPath && !e.mentions(pathPlaceholder):
			cfg.Problemf("server.command", `the server would never get the checkpoint; write "%s" where its path goes`,
				pathPlaceholder)
		case !hasPath && e.mentions(pathPlaceholder):
			cfg.Problemf(setting, "server.command has %s; give the checkpoint's path", pathPlaceholder)
		}
	}
}

func (e *Engine) checkListensInContainer() {
	if port := e.cfg.Server.Port; port < 1 || port > math.MaxUint16 {
		e.cfg.Problemf("server.port", "give the port that the server listens on inside the container, such as 8000")
	}
	if ownLoopback.MatchString(strings.Join(e.cfg.Server.Command, " ")) {
		e.cfg.Problemf("server.command",
			"nothing outside a container reaches its loopback; "+
				"listen on 0.0.0.0, which census publishes on the host's loopback only")
	}
}

// checkListensOnHost keeps a server off the network, and off a port at which another may answer.
func (e *Engine) checkListensOnHost() {
	given := strings.Join(slices.AppendSeq(slices.Clone(e.cfg.Server.Command), maps.Values(e.cfg.Knobs)), " ")
	if !strings.Contains(given, hostPlaceholder) || !strings.Contains(given, portPlaceholder) {
		e.cfg.Problemf("server.command",
			`on the host, census chooses where the server listens; pass it both, as in --host "%s" --port "%s"`,
			hostPlaceholder, portPlaceholder)
	}
}

func (e *Engine) checkKnobs(prefix string, knobs config.Knobs) {
	for name, value := range knobs {
		switch {
		case config.IsVariable(name):
		case !flagName.MatchString(name):
			e.cfg.Problemf(prefix+name, "a knob is a VARIABLE in capitals, or a long flag without its dashes")
		case strings.EqualFold(value, "false"):
			e.cfg.Problemf(prefix+name, "`false` is no flag; remove the knob, or set its no- form to `true`")
		case len(e.cfg.Server.Command) > 1 && e.cfg.Server.Command[1] == "-c":
			e.cfg.Problemf(prefix+name,
				"a shell would drop a flag that follows its script; write the flag in server.command")
		}
	}
}
