package llamacpp

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"census/harness/engine/scoring"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/model/gguf"
)

// prompt is one of the fixed inputs by which two tokenizers and templates are compared.
type prompt struct {
	what     string
	severity evidence.Severity
	// request is for /apply-template. Without one, the text is tokenised as it is.
	request chat.Body
	text    string
}

func turns(rolesAndTexts ...string) (messages []chat.Body) {
	for turn := range slices.Chunk(rolesAndTexts, 2) {
		messages = append(messages, chat.Body{"role": turn[0], "content": turn[1]})
	}
	return messages
}

var prompts = []prompt{
	{what: "a plain prompt", severity: evidence.Breaking, text: "It's 1,024 km  to Zürich (東京は?).\n\n\tdef f(x): return x"},
	{what: "a conversation", severity: evidence.Breaking, request: chat.Body{"messages": turns("user", "Name a prime.")}},
	{
		what: "a conversation with a system message", severity: evidence.Breaking,
		request: chat.Body{"messages": turns("system", "Be brief.", "user", "Name a prime.")},
	},
	{
		what: "a conversation of several turns", severity: evidence.Breaking,
		request: chat.Body{"messages": turns("user", "Name a prime.", "assistant", "Seven.", "user", "And another?\nAn even one.")},
	},
	{
		what: "a conversation with thinking turned off", severity: evidence.Notable,
		request: chat.Body{"messages": turns("user", "Name a prime."), "chat_template_kwargs": chat.Body{"enable_thinking": false}},
	},
	{
		what: "a conversation with tools", severity: evidence.Notable,
		request: chat.Body{
			"tools": []chat.Body{{"type": "function", "function": chat.Body{
				"name": "factor", "description": "Factors a number.",
				"parameters": chat.Body{"type": "object", "properties": chat.Body{"n": chat.Body{"type": "integer"}}, "required": []string{"n"}},
			}}},
			"messages": append(turns("user", "Factor 91."),
				chat.Body{"role": "assistant", "content": "", "tool_calls": []chat.Body{{
					"id": "call00001", "type": "function", "function": chat.Body{"name": "factor", "arguments": `{"n": 91}`},
				}}},
				chat.Body{"role": "tool", "tool_call_id": "call00001", "content": "[7, 13]"}),
		},
	},
}

// rendering is what llama-server makes of a model's tokenizer and template. It is nil where the server refuses them.
type rendering struct {
	// texts and tokens go with prompts. A conversation that the template refuses has neither.
	texts  []string
	tokens [][]int32
	// ends are the tokens that end a turn, and logged is set if the server gave its account of them.
	ends   []string
	logged bool
}

func (t trials) render(ctx context.Context, settings gguf.Metadata) (*rendering, error) {
	one, err := t.newTrial(func(file io.Writer) error { return writeTokenizerModel(file, settings) })
	if err != nil {
		return nil, err
	}
	defer one.Close()
	onCPU := &Engine{cfg: &config.Config{GPU: config.NoGPU}}
	client, err := chat.Open(ctx, &one.Session, onCPU, engine.ServeRequest{Context: scoring.DefaultSeq})
	if refused(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r := &rendering{logged: len(one.log.starting("arch ")) > 0}
	for _, end := range one.log.starting("EOG token = ") {
		r.ends = append(r.ends, strings.TrimPrefix(end, "EOG token = "))
	}
	for _, p := range prompts {
		text, tokens, err := p.tokenize(ctx, client)
		if refused(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		r.texts, r.tokens = append(r.texts, text), append(r.tokens, tokens)
	}
	return r, nil
}

func (p prompt) tokenize(ctx context.Context, client *chat.Client) (text string, tokens []int32, err error) {
	rendered := struct{ Prompt string }{p.text}
	if p.request != nil {
		response, err := client.Do(ctx, chat.Post(templatePath, p.request))
		if !response.Decode(&rendered) {
			return "", nil, err
		}
	}
	var cut struct{ Tokens []int32 }
	response, err := client.Do(ctx, chat.Post(tokenizePath, asPrompt(rendered.Prompt)))
	response.Decode(&cut)
	return rendered.Prompt, cut.Tokens, err
}

// against gives the gravest way in which a rendering departs from the reference's.
func (r *rendering) against(reference *rendering) (evidence.Severity, string) {
	if r == nil {
		return evidence.Breaking, "keeps llama-server from starting"
	}
	if lost := lacking(r.ends, reference.ends); lost != "" {
		return evidence.Breaking, "keeps a turn from ending at token " + lost
	}
	if added := lacking(reference.ends, r.ends); added != "" {
		return evidence.Breaking, "makes a turn end at token " + added
	}
	severity, effect := evidence.Harmless, "gives the same tokens"
	for i, p := range prompts {
		if slices.Equal(reference.tokens[i], r.tokens[i]) {
			continue
		}
		if own, does := p.weigh(reference.texts[i], r.texts[i]); own.Exceeds(severity) {
			severity, effect = own, does
		}
	}
	return severity, effect
}

// weigh describes two renderings whose tokens differ.
func (p prompt) weigh(reference, candidate string) (evidence.Severity, string) {
	switch {
	case reference == "": // which is no loss, and is how publishers mend a template
		return evidence.Notable, "renders " + p.what + ", which the reference refuses"
	case candidate == "":
		return p.severity, "refuses " + p.what
	case reference == candidate:
		return p.severity, "changes the tokens of " + p.what
	}
	return p.severity, fmt.Sprintf("renders %s as %s, not %s", p.what, display.Excerpt(candidate, reference), display.Excerpt(reference, candidate))
}

// isTelling is false for a server without these routes or this log, to which all settings would look alike.
func (r *rendering) isTelling() bool {
	return r != nil && r.logged && slices.ContainsFunc(r.tokens[1:], func(tokens []int32) bool { return len(tokens) > 0 })
}

// lacking lists the tokens that are wanted and not held.
func lacking(held, wanted []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(wanted), func(token string) bool { return slices.Contains(held, token) }), " or ")
}

// weighByTokens lets llama-server's own rendering decide, and then finds which of the keys are to blame.
func (t trials) weighByTokens(ctx context.Context, open []*gguf.Difference) error {
	candidate, err := t.render(ctx, t.candidate)
	if err != nil {
		return err
	}
	reference, err := t.render(ctx, t.reference)
	if !reference.isTelling() {
		return cmp.Or(err, errNoTrial)
	}
	template, _ := t.candidate[gguf.KeyChatTemplate].Text()
	if severity, _ := candidate.against(reference); severity != evidence.Harmless && strings.Contains(template, "strftime") {
		// The template writes the date, which may have changed between the two trials.
		if candidate, err = t.render(ctx, t.candidate); err != nil {
			return err
		}
	}
	severity, effect := candidate.against(reference)
	for _, difference := range open {
		difference.Severity, difference.Effect = severity, effect
	}
	if severity != evidence.Harmless && len(open) > 1 {
		if err := t.blame(ctx, open, reference, severity); err != nil {
			return err
		}
	}
	for _, difference := range open {
		if difference.Severity == evidence.Harmless && actsBeyondPrompts(difference.Key) {
			difference.Severity, difference.Effect = evidence.Notable, "leaves the prompts that were tried as they are, but may act on other text"
		}
	}
	return nil
}

// blame tries each key alone in the reference. If none does by itself what they do together, all stay to blame.
func (t trials) blame(ctx context.Context, open []*gguf.Difference, reference *rendering, together evidence.Severity) error {
	alone := make([]evidence.Difference, len(open))
	for i, difference := range open {
		one, err := t.render(ctx, t.reference.With(difference.Key, t.candidate[difference.Key]))
		if err != nil {
			return err
		}
		alone[i].Severity, alone[i].Effect = one.against(reference)
	}
	explains := func(d evidence.Difference) bool { return d.Severity == together }
	if !slices.ContainsFunc(alone, explains) {
		return nil
	}
	for i, difference := range open {
		// A key that would break the reference alone is made up for by another, if they do less together.
		if alone[i].Severity.Exceeds(together) {
			continue
		}
		difference.Severity, difference.Effect = alone[i].Severity, alone[i].Effect
	}
	return nil
}

// actsBeyondPrompts is true of the pre-tokenizer, of token types, which decide what a reply shows, and of an infill's tokens.
func actsBeyondPrompts(key string) bool {
	return strings.HasSuffix(key, ".pre") || strings.HasSuffix(key, ".token_type") || strings.Contains(key, ".fim_")
}

// writeTokenizerModel writes the smallest model that llama-server starts on, with the given tokenizer and template.
func writeTokenizerModel(file io.Writer, settings gguf.Metadata) error {
	const width = 32
	metadata := gguf.MetadataOf(map[string]any{
		gguf.KeyArchitecture: "llama", "llama.context_length": uint32(scoring.DefaultSeq), "llama.block_count": uint32(1),
		"llama.embedding_length": uint32(width), "llama.feed_forward_length": uint32(width),
		"llama.attention.head_count": uint32(1), "llama.attention.layer_norm_rms_epsilon": float32(1e-5),
	})
	for key, value := range settings {
		if strings.HasPrefix(key, "tokenizer.") || key == gguf.KeyName {
			metadata[key] = value
		}
	}
	tensors := []gguf.Tensor{{Name: "token_embd.weight", Type: gguf.F16, Shape: []int64{width, int64(settings[gguf.KeyTokens].Len())}}}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		tensors = append(tensors, gguf.Tensor{Name: name + ".weight", Type: gguf.F32, Shape: []int64{width}})
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensors = append(tensors, gguf.Tensor{Name: "blk.0." + name + ".weight", Type: gguf.F32, Shape: []int64{width, width}})
	}
	return gguf.Write(file, metadata, tensors, func(i int) ([]byte, error) {
		return make([]byte, tensors[i].Type.Bytes(tensors[i].Elements())), nil
	})
}
