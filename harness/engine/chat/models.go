package chat

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"census/harness/engine"
	"census/harness/evidence"
)

// ModelsPath lists what a server serves.
const ModelsPath = "/v1/models"

// AnsweredAs is the field of a result's effective settings that holds the model named in the server's last reply.
const AnsweredAs = "answered_as"

// describe fills in what the endpoint left to the server.
func (c *Client) describe(ctx context.Context) error {
	response, err := c.Do(ctx, Get(ModelsPath))
	if err != nil {
		return err
	}
	var list struct{ Data modelList }
	if !response.Decode(&list) || len(list.Data) == 0 {
		if c.Model == "" {
			return notOpenAI("the server lists no model at %s (status %d)", ModelsPath, response.Status)
		}
		return nil
	}
	c.models = list.Data
	// mlx_lm.server is built on Python's own HTTP server, and names no owner.
	c.mlx = strings.HasPrefix(response.Header.Get("Server"), "BaseHTTP/") && c.models[0].OwnedBy == ""
	if c.Model == "" {
		c.Model, err = c.chooseModel()
	} else {
		err = c.checkListed()
	}
	if err != nil {
		return err
	}
	if entry, listed := c.models.find(c.Model); listed {
		c.Context = cmp.Or(c.Context, entry.MaxModelLen, entry.ContextLength)
	}
	c.Llama = c.models[0].OwnedBy == "llamacpp"
	if c.Llama && c.Context == 0 {
		return c.readProps(ctx)
	}
	return c.describeOllama(ctx)
}

// chooseModel finds the checkpoint in the server's list, for a config that gives no name.
func (c *Client) chooseModel() (string, error) {
	for _, name := range c.Endpoint.ListedAs {
		if entry, listed := c.models.find(name); listed {
			return entry.ID, nil
		}
		i := slices.IndexFunc(c.models, func(m listedModel) bool { return m.Root == name })
		if i >= 0 {
			return c.models[i].ID, nil
		}
	}
	if c.Endpoint.Identity == engine.ByEngine || c.models.single() {
		return c.models[0].ID, nil
	}
	return "", evidence.Problemf(evidence.CauseBadOutput,
		"the server lists several models (%s), and census cannot tell which is the checkpoint", c.listedNames()).
		Then("set the checkpoint's `model` to the name that the server gives it")
}

// checkListed looks for the model in the server's list. Many servers take any name and repeat it in
// the reply, so the list may be the only sign that another model is answering.
func (c *Client) checkListed() error {
	_, listed := c.models.find(c.Model)
	// mlx_lm.server loads whatever path a request names, or fails, and lists only the one that it was started with.
	if listed || c.mlx || c.Endpoint.Identity != engine.ByName {
		return nil
	}
	if !c.models.single() {
		// Some servers load a model that they do not list, so this proves nothing.
		c.session.Noticef("the server does not list %q; check that it does not answer to that name with another model",
			c.Model)
		return nil
	}
	only := c.shown(c.models[0].ID)
	c.session.Effective(AnsweredAs, only)
	return evidence.Problemf(evidence.CauseBadOutput, "the server has one model, %q, and not %q", only, c.Model).
		Then("if that is the checkpoint, set its `model` to that name; otherwise load the checkpoint in the server")
}

// CheckModel records the model that a reply names, and returns a problem if it is not the one asked for.
func (c *Client) CheckModel(answered string) error {
	if answered == "" {
		return nil
	}
	c.session.Effective(AnsweredAs, c.shown(answered))
	if c.isCheckpoint(answered) {
		return nil
	}
	return evidence.Problemf(evidence.CauseBadOutput,
		"the server was asked for %q and answered as %q", c.shown(c.Model), c.shown(answered)).
		Then("if that is the checkpoint, set its `model` to that name; otherwise load the checkpoint in the server")
}

// isCheckpoint reports whether the name in a reply can stand for the checkpoint.
func (c *Client) isCheckpoint(answered string) bool {
	if c.Endpoint.Identity == engine.ByEngine || c.models.sameModel(c.Model, answered) {
		return true
	}
	if c.Endpoint.Identity == engine.ByFile {
		// The server was given the checkpoint, so a name is only a label unless it belongs to a second model.
		_, listed := c.models.find(answered)
		return !listed || c.models.single()
	}
	// aprender lists its one model as "default", and signs a reply with the name of the back end that ran it.
	return c.models.single() && c.models[0].OwnedBy == "realizar"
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
