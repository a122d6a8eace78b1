package llamacpp

import (
	"context"
	"encoding/json"
	"maps"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/scoring"
	"census/harness/model/gguf"
)

// llama-server's routes for rendering a conversation, and for cutting text into tokens.
const (
	templatePath = "/apply-template"
	tokenizePath = "/tokenize"
)

// asPrompt asks for text to be tokenised as llama-server does a prompt.
func asPrompt(text string) chat.Body {
	return chat.Body{"content": text, "add_special": true, "parse_special": true}
}

// tokenizeChat has the reference's llama-server render and cut each conversation, since libllama
// has no Jinja. It returns the scorer's corpus.
func (e *Engine) tokenizeChat(
	ctx context.Context, s *engine.Session, request engine.ScoreRequest, text []byte, job scorer.Job,
) ([]byte, error) {
	compose, err := scoring.ComposerOf(request, text, job.Request, s)
	if err != nil {
		return nil, err
	}
	s.Close()
	renderer := *s
	// By default a last assistant message is left open, to be continued.
	renderer.Checkpoint.Knobs = config.Knobs{"no-prefill-assistant": "", "no-warmup": ""}
	maps.Copy(renderer.Checkpoint.Knobs, s.Checkpoint.Knobs)
	defer renderer.Close()
	client, err := chat.Open(ctx, &renderer, e, engine.ServeRequest{Context: scoring.MinSeq, Spare: scoring.DefaultSeq})
	if err != nil {
		return nil, err
	}
	tokenizer := serverTokenizer{
		client: client, forNeedles: job.Needles, hasTemplate: hasTemplate(s.Weights(), e.knobs(s.Checkpoint)),
	}
	sequences, err := compose(ctx, tokenizer, job.Context)
	if err != nil {
		return nil, err
	}
	return json.Marshal(sequences)
}

// serverTokenizer implements scoring.Tokenizer with llama-server's routes.
type serverTokenizer struct {
	client *chat.Client
	// forNeedles turns thinking off, and does not let llama-server lend ChatML to a model without a template.
	forNeedles, hasTemplate bool
}

func hasTemplate(weights string, knobs config.Knobs) bool {
	header, err := gguf.ReadFile(weights)
	if err != nil || hasAny(knobs, "chat-template") {
		return true
	}
	template, _ := header.Metadata[gguf.KeyChatTemplate].Text()
	return template != ""
}

func (t serverTokenizer) Render(ctx context.Context, messages []map[string]any, tools []any) (string, error) {
	body := chat.Body{"messages": messages, "add_generation_prompt": false}
	if t.forNeedles {
		if !t.hasTemplate {
			return "", scoring.ErrRefused
		}
		t.client.WithoutThinking(body)
	}
	if tools != nil {
		body["tools"] = tools
	}
	var reply struct{ Prompt string }
	err := t.post(ctx, templatePath, body, &reply)
	return reply.Prompt, err
}

func (t serverTokenizer) Cut(ctx context.Context, text string) ([]int32, error) {
	var reply struct{ Tokens []int32 }
	err := t.post(ctx, tokenizePath, asPrompt(text), &reply)
	return reply.Tokens, err
}

func (t serverTokenizer) post(ctx context.Context, route string, body chat.Body, reply any) error {
	response, err := t.client.Do(ctx, chat.Post(route, body))
	if err == nil && !response.Decode(reply) {
		return scoring.ErrRefused
	}
	return err
}
