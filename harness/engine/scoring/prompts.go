package scoring

import (
	"fmt"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/model/gguf"
)

// Prompt is one of the fixed inputs by which two tokenizers and templates are compared.
type Prompt struct {
	what     string
	severity evidence.Severity
	// Request is a conversation as the chat route takes it. Without one, the text is tokenised as it is.
	Request chat.Body
	Text    string
}

func turns(rolesAndTexts ...string) (messages []chat.Body) {
	for turn := range slices.Chunk(rolesAndTexts, 2) {
		messages = append(messages, chat.Body{"role": turn[0], "content": turn[1]})
	}
	return messages
}

// Prompts start with the plain one.
var Prompts = []Prompt{
	{
		what:     "a plain prompt",
		severity: evidence.Breaking,
		Text:     "It's 1,024 km  to Zürich (東京は?).\n\n\tdef f(x): return x",
	},
	{
		what:     "a conversation",
		severity: evidence.Breaking,
		Request:  chat.Body{"messages": turns("user", "Name a prime.")},
	},
	{
		what: "a conversation with a system message", severity: evidence.Breaking,
		Request: chat.Body{"messages": turns("system", "Be brief.", "user", "Name a prime.")},
	},
	{
		what:     "a conversation of several turns",
		severity: evidence.Breaking,
		Request: chat.Body{
			"messages": turns("user", "Name a prime.", "assistant", "Seven.", "user", "And another?\nAn even one."),
		},
	},
	{
		what:     "a conversation with thinking turned off",
		severity: evidence.Notable,
		Request: chat.Body{
			"messages":             turns("user", "Name a prime."),
			"chat_template_kwargs": chat.Body{"enable_thinking": false},
		},
	},
	{
		what: "a conversation with tools", severity: evidence.Notable,
		Request: chat.Body{
			"tools": []chat.Body{{"type": "function", "function": chat.Body{
				"name":        "factor",
				"description": "Factors a number.",
				"parameters": chat.Body{
					"type":       "object",
					"properties": chat.Body{"n": chat.Body{"type": "integer"}},
					"required":   []string{"n"},
				},
			}}},
			"messages": append(turns("user", "Factor 91."),
				chat.Body{"role": "assistant", "content": "", "tool_calls": []chat.Body{
					{
						"id":       "call00001",
						"type":     "function",
						"function": chat.Body{"name": "factor", "arguments": `{"n": 91}`},
					},
				}},
				chat.Body{"role": "tool", "tool_call_id": "call00001", "content": "[7, 13]"}),
		},
	},
}

// Rendering is what an engine makes of a model's tokenizer and template. It is nil where the engine refuses them.
type Rendering struct {
	// Texts and Tokens go with Prompts. A conversation that the template refuses has neither.
	Texts  []string
	Tokens [][]int32
	// Ends are the tokens that end a turn.
	Ends []string
}

// Against gives the gravest way in which a rendering departs from the reference's.
func (r *Rendering) Against(reference *Rendering) (evidence.Severity, string) {
	if r == nil {
		return evidence.Breaking, "keeps the engine from starting"
	}
	if lost := lacking(r.Ends, reference.Ends); lost != "" {
		return evidence.Breaking, "keeps a turn from ending at token " + lost
	}
	if added := lacking(reference.Ends, r.Ends); added != "" {
		return evidence.Breaking, "makes a turn end at token " + added
	}
	severity, effect := evidence.Harmless, "gives the same tokens"
	for i, p := range Prompts {
		if slices.Equal(reference.Tokens[i], r.Tokens[i]) {
			continue
		}
		if own, does := p.weigh(reference.Texts[i], r.Texts[i]); own.Exceeds(severity) {
			severity, effect = own, does
		}
	}
	return severity, effect
}

// weigh describes two renderings whose tokens differ.
func (p Prompt) weigh(reference, candidate string) (evidence.Severity, string) {
	switch {
	case reference == "": // which is no loss, and is how publishers mend a template
		return evidence.Notable, "renders " + p.what + ", which the reference refuses"
	case candidate == "":
		return p.severity, "refuses " + p.what
	case reference == candidate:
		return p.severity, "changes the tokens of " + p.what
	}
	return p.severity, fmt.Sprintf("renders %s as %s, not %s", p.what, display.Excerpt(candidate, reference),
		display.Excerpt(reference, candidate))
}

// lacking lists the tokens that are wanted and not held.
func lacking(held, wanted []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(wanted), func(token string) bool {
		return slices.Contains(held, token)
	}), " or ")
}

// Weigh lets two renderings decide how much some differences matter, and then finds which of them are to blame.
// renderAlone renders the reference with the candidate's value of one key.
func Weigh(
	open []*gguf.Difference,
	reference, candidate *Rendering,
	renderAlone func(key string) (*Rendering, error),
) error {
	together, effect := candidate.Against(reference)
	for _, difference := range open {
		difference.Severity, difference.Effect = together, effect
	}
	if together == evidence.Harmless || len(open) == 1 {
		return nil
	}
	alone := make([]evidence.Difference, len(open))
	for i, difference := range open {
		one, err := renderAlone(difference.Key)
		if err != nil {
			return err
		}
		alone[i].Severity, alone[i].Effect = one.Against(reference)
	}
	// If none does by itself what they do together, all stay to blame.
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

// MayActElsewhere turns a difference that left every prompt as it was into a notice.
func MayActElsewhere(difference *gguf.Difference) {
	if difference.Severity == evidence.Harmless {
		difference.Severity = evidence.Notable
		difference.Effect = "leaves the prompts that were tried as they are, but may act on other text"
	}
}
