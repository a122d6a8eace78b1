package api

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"unicode"

	"census/harness/engine/chat"
	"census/harness/evidence"
)

// controlTokens is the budget of the control: a long, varied answer that later checks cut their stop strings from.
const controlTokens = 48

// route is one of the two ways to generate, and what its control showed.
type route struct {
	path string
	// prompt gives the control, and question an answer of one word.
	prompt, question string

	control              generated
	repeats, takesNoStop bool
	// earlier and later are first seen within the control's text, in that order.
	earlier, later string
	replies        []generated
}

func newRoutes() []*route {
	return []*route{
		{
			path:     chat.CompletionPath,
			prompt:   "Counting in words: one, two, three, four, five, six,",
			question: "This file holds one question and its one-word answer.\nQuestion: Is snow white?\nAnswer:",
		},
		{
			path:     chat.ChatPath,
			prompt:   "Name the twelve months of the year in order, and then the seven days of the week.",
			question: "Is snow white? Answer with one word.",
		},
	}
}

// generated is a reply of either route. If not ok, it holds only the exchange.
type generated struct {
	exchange
	chat.Reply
	ok bool
}

// text ignores trailing white space, which servers trim or keep as they like.
func (g generated) text() string { return strings.TrimRightFunc(g.Text, unicode.IsSpace) }

// request is a greedy generation with some fields changed.
func (s *suite) request(r *route, prompt string, changes chat.Body) chat.Request {
	body := chat.Body{"model": s.client.Model, "temperature": 0, "max_tokens": controlTokens}
	if r.path == chat.ChatPath {
		body["messages"] = chat.UserMessage(prompt)
		s.client.WithoutThinking(body)
	} else {
		body["prompt"] = prompt
	}
	maps.Copy(body, changes)
	return chat.Post(r.path, body)
}

func (s *suite) generate(ctx context.Context, r *route, prompt string, changes chat.Body) generated {
	return s.readGenerated(r, s.send(ctx, s.request(r, prompt, changes)))
}

func (s *suite) readGenerated(r *route, x exchange) generated {
	g := generated{exchange: x}
	if reply, err := chat.ParseReply(g.Body); g.OK() && err == nil {
		g.Reply, g.ok = reply, true
		r.replies = append(r.replies, g)
		s.checkModel(reply.Model)
	}
	return g
}

func (s *suite) controls(ctx context.Context) (found []finding) {
	if !s.generation {
		return []finding{skip("this server is loaded for embeddings")}
	}
	for _, r := range newRoutes() {
		r.control = s.generate(ctx, r, r.prompt, nil)
		switch g := r.control; {
		case g.absent():
			found = append(found, g.skip("no such route or model (%s)", g.status()).on(r.path))
		case g.unsupported():
			found = append(found, g.skip("the model does not support this request").on(r.path))
		case !g.ok:
			found = append(found, g.unusable().on(r.path))
		default:
			found = append(found, g.pass("%s", s.quote(g.Text)).on(r.path))
			r.earlier, r.later = chooseStops(g.text(), g.Reasoning)
			s.routes = append(s.routes, r)
		}
	}
	return found
}

func (s *suite) repeats(ctx context.Context, r *route) finding {
	g := s.generate(ctx, r, r.prompt, nil)
	if !g.ok {
		return g.unusable().softened()
	}
	r.repeats = g.text() == r.control.text()
	if !r.repeats {
		return g.warn("%s, then %s", s.quote(r.control.Text), s.quote(g.Text))
	}
	return g.pass("")
}

func (s *suite) budgetKept(ctx context.Context, r *route) finding {
	const budget = 4
	g, control := s.generate(ctx, r, r.prompt, chat.Body{"max_tokens": budget}), r.control
	switch {
	case !g.ok:
		return g.unusable()
	case g.Usage != nil && g.Usage.Completion > budget:
		return g.fail("%d tokens for a budget of %d", g.Usage.Completion, budget)
	case g.Finish == chat.OutOfTokens:
		return g.pass("")
	case control.Finish == chat.Stopped && g.text() == control.text():
		return g.skip("the control ends within %d tokens", budget)
	}
	return g.fail("a cut answer has finish_reason %s", s.quote(g.Finish))
}

func (s *suite) naturalEnd(ctx context.Context, r *route) finding {
	const budget, nearly = 256, 16
	g := s.generate(ctx, r, r.question, chat.Body{"max_tokens": budget})
	switch {
	case !g.ok:
		return g.unusable()
	case g.Finish == chat.Stopped:
		return g.pass("")
	case slices.Contains([]string{"content_filter", "tool_calls", "function_call"}, g.Finish):
		return g.skip("the answer ended with %s", g.Finish)
	case g.Finish != chat.OutOfTokens:
		return g.fail("%s is no finish_reason", s.quote(g.Finish))
	}
	used, room := len(g.Text)+len(g.Reasoning), budget // without a count, a token is at least a byte
	if g.Usage != nil {
		used = g.Usage.Completion
		if s.client.Context > 0 {
			room = min(room, s.client.Context-g.Usage.Prompt)
		}
	}
	if used >= room-nearly {
		return g.skip("the model used the whole budget")
	}
	return g.fail(`finish_reason is "length" after at most %d of %d tokens`, used, budget)
}

func (s *suite) generationUsage(_ context.Context, r *route) finding {
	found := []finding{r.control.skip("no reply has usage")}
	for _, g := range r.replies {
		switch usage := g.Usage; {
		case usage == nil:
		case usage.Total != usage.Prompt+usage.Completion:
			found = append(found, g.fail("%d + %d tokens are given as %d", usage.Prompt, usage.Completion, usage.Total))
		default:
			found = append(found, g.pass(""))
		}
	}
	return worst(found...)
}

// withTemperature spells the value as it is, which need not be JSON.
func (s *suite) withTemperature(r *route, value string) chat.Request {
	request := s.request(r, r.prompt, chat.Body{"max_tokens": 1})
	request.Body = bytes.Replace(request.Body, []byte(`"temperature":0`), []byte(`"temperature":`+value), 1)
	return request
}

func (s *suite) badTemperature(ctx context.Context, r *route) finding {
	var found []finding
	for _, value := range []string{"-1", "1e40", `"hot"`, "NaN"} {
		_, f := s.expectRefusal(ctx, s.withTemperature(r, value), "temperature "+value, evidence.Fail)
		found = append(found, f)
	}
	return joined(found)
}

func (s *suite) highTemperature(ctx context.Context, r *route) finding {
	_, f := s.expectRefusal(ctx, s.withTemperature(r, "2.5"), "temperature 2.5", evidence.Warning)
	return f
}

func (s *suite) emptyPrompt(ctx context.Context, r *route) finding {
	if r.path == chat.ChatPath {
		return skip("")
	}
	_, f := s.expectRefusal(ctx, s.request(r, "", chat.Body{"max_tokens": 1}), "an empty prompt", evidence.Pass)
	return f
}
