package chat

import (
	"cmp"
	"context"
	"slices"

	"census/harness/evidence"
)

// ModelsPath lists what a server serves.
const ModelsPath = "/v1/models"

type listedModel struct {
	ID      string `json:"id"`
	OwnedBy string `json:"owned_by"`
	// OpenAI has no field for the context length. These are vLLM's and the one most others use.
	MaxModelLen   int `json:"max_model_len"`
	ContextLength int `json:"context_length"`
}

// describe fills in what the endpoint left to the server.
func (c *Client) describe(ctx context.Context) error {
	response, err := c.Do(ctx, Get(ModelsPath))
	if err != nil {
		return err
	}
	var list struct{ Data []listedModel }
	if !response.Decode(&list) || len(list.Data) == 0 {
		if c.Model == "" {
			return notOpenAI("the server lists no model at %s (status %d)", ModelsPath, response.Status)
		}
		return nil
	}
	c.Model = cmp.Or(c.Model, list.Data[0].ID)
	if only := list.Data[0].ID; c.Endpoint.Shared && len(list.Data) == 1 && only != c.Model {
		// Many such servers answer to any name, and every checkpoint would get the one model's results.
		return evidence.Problemf(evidence.CauseBadInput, "the server has one model, %q, and not %q", c.Redact(only), c.Model).
			Then("correct the checkpoint's model, or give each server a config of its own")
	}
	if i := slices.IndexFunc(list.Data, func(m listedModel) bool { return m.ID == c.Model }); i >= 0 {
		c.Context = cmp.Or(c.Context, list.Data[i].MaxModelLen, list.Data[i].ContextLength)
	}
	if c.Llama = list.Data[0].OwnedBy == "llamacpp"; c.Llama && c.Context == 0 {
		return c.readProps(ctx)
	}
	return nil
}

func (c *Client) readProps(ctx context.Context) error {
	response, err := c.Do(ctx, Get("/props"))
	var props struct {
		Slot struct {
			Context int `json:"n_ctx"`
		} `json:"default_generation_settings"`
	}
	if response.Decode(&props) {
		c.Context = props.Slot.Context
	}
	return err
}
