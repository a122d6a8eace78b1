package python

import (
	"cmp"
	"context"
	"errors"

	"census/harness/engine/scoring"
	"census/harness/evidence"
)

// tokenizer is the one that a shim has open. It implements scoring.Tokenizer.
type tokenizer struct {
	shim *shim
	// End is the id of its end token, if it has one.
	End *int
}

// openTokenizer returns nil if transformers refuses the folder's tokenizer.
// asServed loads the class that a server would, and otherwise tokenizer.json stands as it is, as it does in llama.cpp.
func (sh *shim) openTokenizer(ctx context.Context, dir string, asServed bool) (t *tokenizer, err error) {
	err = sh.call(ctx, "open_tokenizer", args{"path": dir, "as_served": asServed}, &t)
	if t != nil {
		t.shim = sh
	}
	return t, err
}

var errBadTokenizer = evidence.Problemf(evidence.CauseBadCheckpoint, "transformers cannot load its tokenizer").
	Then("the stored log has the reason")

func (t *tokenizer) cut(ctx context.Context, text string, addSpecial, parseSpecial bool) (tokens []int32, err error) {
	err = t.shim.call(ctx, "cut", args{"text": text, "add_special": addSpecial, "parse_special": parseSpecial}, &tokens)
	return tokens, err
}

// Cut adds no token, since a template writes its own.
func (t *tokenizer) Cut(ctx context.Context, text string) ([]int32, error) {
	return t.cut(ctx, text, false, true)
}

func (t *tokenizer) Render(ctx context.Context, messages []map[string]any, tools []any) (string, error) {
	return t.render(ctx, messages, tools, args{})
}

func (t *tokenizer) render(ctx context.Context, messages, tools any, options args) (string, error) {
	var text *string
	request := args{"messages": messages, "tools": tools, "options": options}
	if err := t.shim.call(ctx, "render", request, &text); err != nil {
		return "", err
	}
	if text == nil {
		return "", scoring.ErrRefused
	}
	return *text, nil
}

// bos is the token that the tokenizer puts before a text, if it puts one.
func (t *tokenizer) bos(ctx context.Context) (token int32, wanted bool, _ error) {
	bare, bareErr := t.cut(ctx, "a", false, false)
	whole, err := t.cut(ctx, "a", true, false)
	if err := cmp.Or(bareErr, err); err != nil || len(bare) == 0 || len(whole) == 0 {
		return 0, false, err
	}
	return whole[0], whole[0] != bare[0], nil
}

// forNeedles is a tokenizer for scored retrieval, which turns thinking off and may have to do without a template.
type forNeedles struct {
	*tokenizer
	// plain is set once the template has been refused. No template then writes the token that starts a text.
	plain bool
}

func (t *forNeedles) Render(ctx context.Context, messages []map[string]any, tools []any) (string, error) {
	text, err := t.render(ctx, messages, tools, args{"enable_thinking": false})
	t.plain = errors.Is(err, scoring.ErrRefused)
	return text, err
}

func (t *forNeedles) Cut(ctx context.Context, text string) ([]int32, error) {
	return t.cut(ctx, text, t.plain, true)
}
