package chat

import "context"

// Count is the length in tokens of what Ask would send, template included. It costs
// a prefill only on a server that cannot tokenize.
func (c *Client) Count(ctx context.Context, prompt string) (int, error) {
	if c.count == nil {
		if err := c.chooseCounter(ctx); err != nil {
			return 0, err
		}
	}
	return c.count(ctx, prompt)
}

// CountByUsage makes Count ask for a reply from now on, for when the tokenizer's count proves wrong.
func (c *Client) CountByUsage() {
	c.count = func(ctx context.Context, prompt string) (int, error) {
		reply, err := c.Ask(ctx, prompt, 1)
		if err != nil {
			return 0, err
		}
		return reply.Usage.Prompt, nil
	}
}

// chooseCounter measures the template as the difference between the server's two counts of one sample.
func (c *Client) chooseCounter(ctx context.Context) error {
	const sample = "Read this.\n\nWhat does it say? Answer in one word."
	c.CountByUsage()
	bare, err := c.tokenize(ctx, sample)
	if err != nil || bare == 0 {
		return err
	}
	whole, err := c.count(ctx, sample)
	if err != nil {
		return err
	}
	c.count = func(ctx context.Context, prompt string) (int, error) {
		tokens, err := c.tokenize(ctx, prompt)
		if err == nil && tokens == 0 {
			c.CountByUsage()
			return c.count(ctx, prompt)
		}
		return tokens + whole - bare, err
	}
	return nil
}

// tokenize returns zero if the server will not.
func (c *Client) tokenize(ctx context.Context, text string) (int, error) {
	body := Body{"model": c.Model, "content": text}
	if !c.Llama {
		body["prompt"] = text // vLLM's name for it
	}
	response, err := c.Do(ctx, Post("/tokenize", body))
	var reply struct{ Tokens []int }
	if !response.Decode(&reply) {
		return 0, err
	}
	return len(reply.Tokens), nil
}
