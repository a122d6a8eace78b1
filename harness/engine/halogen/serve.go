package halogen

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"census/harness/engine"
	"census/harness/evidence"
)

const (
	apiPort = 8731
	// enginePort has no authentication and is never published.
	enginePort = 8730
)

// Serve starts the server as the knobs describe it.
// halogen never serves embeddings of the checkpoint, so asking for them changes nothing.
func (h halogen) Serve(ctx context.Context, s *engine.Session, request engine.ServeRequest) (*engine.Endpoint, error) {
	spec, err := h.modelSpec(s)
	if err != nil {
		return nil, err
	}
	if limit := knobNumber(spec.Env, envContext, nativeContext); request.Context > limit {
		return nil, &engine.ContextError{Limit: limit}
	}
	spec.Args, spec.Port = []string{"all"}, knobNumber(spec.Env, envAPIPort, apiPort)
	log := newLogReader(s)
	process, err := s.Start(ctx, engine.Command{Spec: spec, Markers: markers(), OnStdout: log.read, OnStderr: log.read})
	if err != nil {
		return nil, err
	}
	key, _, _ := strings.Cut(spec.Env[envAPIKey], ",") // any of them will do
	endpoint := &engine.Endpoint{
		URL: "http://" + process.Address(), Client: engine.HTTPClient(key), Secret: key, Health: "/health",
		Process: process,
	}
	endpoint.Loaded = func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint.URL+endpoint.Health, nil)
		if err != nil {
			return err
		}
		response, err := endpoint.Client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		endpoint.Context, endpoint.Effective = readHealth(io.LimitReader(response.Body, maxStdoutBytes))
		return nil
	}
	return endpoint, nil
}

// readHealth gives the values that the server really runs with, which it may have changed from those asked for.
func readHealth(body io.Reader) (tokens int, effective evidence.Fields) {
	var health struct {
		Context, Slots any
		Pool           any    `json:"kv_pool_positions"`
		Budget         any    `json:"indexer_budget"`
		Format         any    `json:"checkpoint_format"`
		Probe          string `json:"capability_probe"`
		Version        struct{ Engine any }
		Template       struct{ SHA256 any } `json:"chat_template"`
		Cache          struct{ Mode any }   `json:"prompt_cache"`
	}
	decoder := json.NewDecoder(body)
	decoder.UseNumber()
	_ = decoder.Decode(&health) // what cannot be read stays absent
	values := map[string]any{
		"version": health.Version.Engine, "checkpoint_format": health.Format,
		"chat_template": health.Template.SHA256, "prompt_cache": health.Cache.Mode,
	}
	if health.Probe != "failed" { // or the limits are mere defaults
		values["context"], values["slots"] = health.Context, health.Slots
		values["kv_pool_positions"], values["indexer_budget"] = health.Pool, health.Budget
	}
	effective = evidence.Fields{}
	for name, value := range values {
		if value != nil {
			effective[name] = fmt.Sprint(value)
		}
	}
	return int(count(effective["context"])), effective
}
