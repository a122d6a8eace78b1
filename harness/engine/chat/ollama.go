package chat

import (
	"context"
	"slices"
	"strings"
)

// describeOllama recognises Ollama, and reads the context that it serves the model with.
// Ollama cuts a longer prompt in silence, so its own figure counts over the config's.
func (c *Client) describeOllama(ctx context.Context) (err error) {
	if !strings.Contains(c.models[0].ID, ":") { // each of Ollama's names has a tag
		return nil
	}
	var tokens int
	if tokens, c.ollama, err = c.ollamaContext(ctx); err != nil || !c.ollama {
		return err
	}
	if tokens == 0 {
		// A request without a prompt only loads the model. If that fails, the first real request says why.
		if _, err := c.Do(ctx, Post("/api/generate", Body{"model": c.Model})); err != nil {
			return err
		}
		tokens, _, err = c.ollamaContext(ctx)
	}
	if tokens > 0 && (c.Context == 0 || tokens < c.Context) {
		c.Context = tokens
	}
	return err
}

// ollamaContext is zero for a model that is not loaded.
func (c *Client) ollamaContext(ctx context.Context) (tokens int, isOllama bool, err error) {
	type loaded struct {
		Name    string
		Context int `json:"context_length"`
	}
	var list struct{ Models []loaded }
	response, err := c.Do(ctx, Get("/api/ps"))
	if !response.Decode(&list) || list.Models == nil {
		return 0, false, err
	}
	if i := slices.IndexFunc(list.Models, func(m loaded) bool { return sameName(m.Name, c.Model) }); i >= 0 {
		tokens = list.Models[i].Context
	}
	return tokens, true, nil
}
