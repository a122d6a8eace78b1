package llamacpp

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/model/gguf"
)

const servedName = "checkpoint"

// Serve implements engine.Server.
func (e *Engine) Serve(ctx context.Context, s *engine.Session, request engine.ServeRequest) (*engine.Endpoint, error) {
	knobs := e.knobs(s.Checkpoint)
	var metadata gguf.Metadata
	if header, err := gguf.ReadFile(s.Weights()); err == nil { // llama-server has the last word on a bad file
		metadata = header.Metadata
	}
	tokens, limit := request.Context+request.Spare, declaredContext(metadata, knobs)
	if limit > 0 {
		if request.Context > limit {
			return nil, &engine.ContextError{Limit: limit}
		}
		tokens = min(tokens, limit)
	}
	args := append([]string{"--alias", servedName, "--ctx-size", strconv.Itoa(tokens), "--parallel", "1"},
		serverDefaults(knobs, metadata, request.Embeddings)...)
	log := newServerLog()
	newServer := func(listen ...string) engine.Command {
		command := tool(s, serverProgram, knobs, append(listen, args...)...)
		// recent builds would copy each finished prompt's cache into host memory
		command.Env["LLAMA_ARG_CACHE_RAM"] = "0"
		command.OnStdout, command.OnStderr = log.observe, log.observe
		return command
	}
	endpoint, err := serveOnSocket(ctx, s, newServer)
	if errors.Is(err, errNoSocket) {
		endpoint, err = serveOnPort(ctx, s, newServer)
	}
	if err != nil {
		return nil, err
	}
	endpoint.Health, endpoint.Model, endpoint.Tailored, endpoint.ModelContext = "/health", servedName, true, limit
	endpoint.Loaded = func(ctx context.Context) error {
		if err := log.await(ctx, endpoint.Process); err != nil {
			return err
		}
		endpoint.Effective, endpoint.CacheBytes = log.effective(), log.cacheBytes.Load()
		return log.checkGPU(e.cfg.GPU, knobs)
	}
	return endpoint, nil
}

// declaredContext is the most that the model is good for, or zero if that is unknown or a knob stretches it.
func declaredContext(metadata gguf.Metadata, knobs config.Knobs) int {
	if hasAny(knobs, "override-kv", "rope-scaling", "rope-scale", "rope-freq-scale", "rope-freq-base") {
		return 0
	}
	return int(metadata.ContextLength())
}

// serverDefaults make old builds behave as recent ones do, where the knobs do not say otherwise.
func serverDefaults(knobs config.Knobs, metadata gguf.Metadata, embeddings bool) (args []string) {
	if !hasAny(knobs, "context-shift", "no-context-shift") {
		args = append(args, "--no-context-shift") // or a long prompt is cut in silence
	}
	if !hasAny(knobs, "jinja", "no-jinja") {
		args = append(args, "--jinja") // the checkpoint's own chat template
	}
	if embeddings {
		args = append(args, "--embeddings")
		if pooling, _ := metadata.Arch("pooling_type").Int(); pooling == 0 && !hasAny(knobs, "pooling") {
			args = append(args, "--pooling", "mean") // /v1/embeddings needs one vector a text
		}
	}
	return args
}

func hasAny(knobs config.Knobs, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, set := knobs[name]; return set })
}
