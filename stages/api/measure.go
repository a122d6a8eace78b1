package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/model/gguf"
	"census/harness/stage"
)

// wantedContext is ample for every check, and no more than other stages ask, so that their server will do.
const wantedContext = 1024

type examiner struct {
	server   engine.Server
	settings Settings
	// second is the checkpoint that check 31 loads, or nil.
	second *config.Checkpoint
}

func (e examiner) measure(ctx context.Context, m *stage.Measurement) error {
	findings := make([][]finding, len(checks))
	var vectors [][]float64
	generates := false
	for embeddings := !e.settings.Generation; ; embeddings = true {
		s, err := e.open(ctx, m, embeddings)
		if err != nil {
			return err
		}
		if err := s.run(ctx, findings); err != nil {
			return err
		}
		if s.changed || s.gone() {
			m.Close()
		}
		vectors, generates = s.vectors, generates || len(s.routes) > 0
		// Only a server that census sets up needs a second load to embed.
		if embeddings || !e.settings.Embeddings || !s.client.Endpoint.Tailored {
			break
		}
	}

	for i, c := range checks {
		m.Result.Checks = append(m.Result.Checks, summarise(fmt.Sprintf("%d %s", i+1, c.name), findings[i]))
	}
	failed := failedChecks(m.Result.Checks)
	if !generates && vectors == nil && len(failed) == 0 {
		return evidence.Problemf(evidence.CauseBadOutput, "the server neither generates nor embeds: %s",
			m.Result.Checks[controlCheck-1].Detail).
			Then("check the model's name and server.api_key")
	}
	if e.settings.Embeddings && vectors == nil {
		m.Noticef("stages.api.embeddings is set, but the server gave none")
	}
	m.Result.Metrics = evidence.Metrics{evidence.ChecksFailed: float64(len(failed))}
	if err := recordDrift(m, vectors); err != nil {
		return err
	}
	if len(failed) > 0 {
		return problemOf(m.Result.Checks, failed)
	}
	return nil
}

func (e examiner) open(ctx context.Context, m *stage.Measurement, embeddings bool) (*suite, error) {
	request := engine.ServeRequest{Spare: wantedContext, Embeddings: embeddings}
	if e.second != nil && e.second.Name != m.Checkpoint.Name {
		request.Second = cmp.Or(string(e.second.Path), e.second.Model)
	}
	client, err := chat.Open(ctx, m.Session, e.server, request)
	if err != nil {
		return nil, err
	}
	s := &suite{
		client: client, timeout: time.Duration(e.settings.RequestTimeout), generation: !embeddings,
		mayReload: client.Endpoint.Process != nil || e.settings.ReloadTo != "", mayHarm: e.settings.BadInput,
	}
	files := m.Result.Subject.Files
	if i := slices.IndexFunc(files, func(f evidence.File) bool { return f.Role == evidence.RoleWeights }); i >= 0 {
		s.file = files[i]
		s.header, _ = gguf.ReadFile(m.Weights()) // other formats have none, and then less is checked
	}
	if request.Second != "" {
		s.second = client.Endpoint.Second
	}
	return s, nil
}
