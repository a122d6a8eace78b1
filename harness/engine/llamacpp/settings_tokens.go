package llamacpp

import (
	"cmp"
	"context"
	"io"
	"strings"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/model/gguf"
)

// render reports telling as false for a server without these routes or this log, to which all
// settings would look alike.
func (t trials) render(ctx context.Context, settings gguf.Metadata) (_ *scoring.Rendering, telling bool, _ error) {
	one, err := t.newTrial(func(file io.Writer) error { return writeTokenizerModel(file, settings) })
	if err != nil {
		return nil, false, err
	}
	defer one.Close()
	onCPU := &Engine{cfg: &config.Config{GPU: config.NoGPU}}
	client, err := chat.Open(ctx, &one.Session, onCPU, engine.ServeRequest{Context: scoring.DefaultSeq})
	if refused(err) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	r := new(scoring.Rendering)
	for _, end := range one.log.starting("EOG token = ") {
		r.Ends = append(r.Ends, strings.TrimPrefix(end, "EOG token = "))
	}
	for _, p := range scoring.Prompts {
		text, tokens, err := tokenizePrompt(ctx, client, p)
		if refused(err) {
			return nil, false, nil
		} else if err != nil {
			return nil, false, err
		}
		r.Texts, r.Tokens = append(r.Texts, text), append(r.Tokens, tokens)
		telling = telling || p.Request != nil && len(tokens) > 0
	}
	return r, telling && len(one.log.starting("arch ")) > 0, nil
}

func tokenizePrompt(
	ctx context.Context, client *chat.Client, p scoring.Prompt,
) (text string, tokens []int32, err error) {
	rendered := struct{ Prompt string }{p.Text}
	if p.Request != nil {
		response, err := client.Do(ctx, chat.Post(templatePath, p.Request))
		if !response.Decode(&rendered) {
			return "", nil, err
		}
	}
	var cut struct{ Tokens []int32 }
	response, err := client.Do(ctx, chat.Post(tokenizePath, asPrompt(rendered.Prompt)))
	response.Decode(&cut)
	return rendered.Prompt, cut.Tokens, err
}

// weighByTokens lets llama-server's own rendering decide, and then finds which of the keys are to blame.
func (t trials) weighByTokens(ctx context.Context, open []*gguf.Difference) error {
	candidate, _, err := t.render(ctx, t.candidate)
	if err != nil {
		return err
	}
	reference, telling, err := t.render(ctx, t.reference)
	if !telling {
		return cmp.Or(err, errNoTrial)
	}
	template, _ := t.candidate[gguf.KeyChatTemplate].Text()
	if severity, _ := candidate.Against(reference); severity != evidence.Harmless &&
		strings.Contains(template, "strftime") {
		// The template writes the date, which may have changed between the two trials.
		if candidate, _, err = t.render(ctx, t.candidate); err != nil {
			return err
		}
	}
	err = scoring.Weigh(open, reference, candidate, func(key string) (*scoring.Rendering, error) {
		alone, _, err := t.render(ctx, t.reference.With(key, t.candidate[key]))
		return alone, err
	})
	for _, difference := range open {
		if actsBeyondPrompts(difference.Key) {
			scoring.MayActElsewhere(difference)
		}
	}
	return err
}

// actsBeyondPrompts is true of the pre-tokenizer, of token types, which decide what a reply shows,
// and of an infill's tokens.
func actsBeyondPrompts(key string) bool {
	return strings.HasSuffix(key, ".pre") || strings.HasSuffix(key, ".token_type") || strings.Contains(key, ".fim_")
}

// writeTokenizerModel writes the smallest model that llama-server starts on, with the given tokenizer and template.
func writeTokenizerModel(file io.Writer, settings gguf.Metadata) error {
	const width = 32
	metadata := gguf.MetadataOf(map[string]any{
		gguf.KeyArchitecture: "llama", "llama.context_length": uint32(scoring.DefaultSeq),
		"llama.block_count":      uint32(1),
		"llama.embedding_length": uint32(width), "llama.feed_forward_length": uint32(width),
		"llama.attention.head_count": uint32(1), "llama.attention.layer_norm_rms_epsilon": float32(1e-5),
	})
	for key, value := range settings {
		if strings.HasPrefix(key, "tokenizer.") || key == gguf.KeyName {
			metadata[key] = value
		}
	}
	tensors := []gguf.Tensor{
		{Name: "token_embd.weight", Type: gguf.F16, Shape: []int64{width, int64(settings[gguf.KeyTokens].Len())}},
	}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		tensors = append(tensors, gguf.Tensor{Name: name + ".weight", Type: gguf.F32, Shape: []int64{width}})
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensors = append(tensors,
			gguf.Tensor{Name: "blk.0." + name + ".weight", Type: gguf.F32, Shape: []int64{width, width}})
	}
	return gguf.Write(file, metadata, tensors, func(i int) ([]byte, error) {
		return make([]byte, tensors[i].Type.Bytes(tensors[i].Elements())), nil
	})
}
