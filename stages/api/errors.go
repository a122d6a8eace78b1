package api

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/stages/internal/haystack"
)

// everyRoute is a request with this text for each route that works.
func (s *suite) everyRoute(text string, changes chat.Body) (requests []chat.Request) {
	for _, r := range s.routes {
		body := chat.Body{"max_tokens": 1}
		maps.Copy(body, changes)
		requests = append(requests, s.request(r, text, body))
	}
	if s.embeds {
		body := chat.Body{"model": s.client.Model, "input": text}
		maps.Copy(body, changes)
		requests = append(requests, chat.Post(embeddingsPath, body))
	}
	return requests
}

// takenAnyway is what matters in a 200 reply to bad input, on any route.
type takenAnyway struct {
	Model     string
	Usage     chat.Usage
	Truncated bool
}

func (s *suite) overflow(ctx context.Context) []finding {
	const largestContext = 1 << 20
	limit := s.client.Context
	if m, _, ok := s.readMetadata(ctx); limit == 0 && ok && m.Context != nil {
		limit = int(*m.Context)
	}
	if limit <= 0 || limit > largestContext {
		return []finding{skip("the server's context is unknown, or too large to exceed")}
	}
	found := []finding{skip(noRoute)}
	for _, request := range s.everyRoute(haystack.Prose(limit+limit/4), nil) {
		x, f := s.expectRefusal(ctx, request, "a prompt past the context", evidence.Fail)
		var reply takenAnyway
		switch {
		case s.gone() || !x.Decode(&reply):
		case reply.Truncated:
			f = x.skip("the server says that it cut the prompt")
		case reply.Usage.Prompt > limit:
			f = x.skip("the server read %d tokens, past its stated context of %d", reply.Usage.Prompt, limit)
		default:
			f = x.fail("it was cut in silence to %d tokens", reply.Usage.Prompt)
		}
		found = append(found, f.on(request.Path))
	}
	return found
}

func (s *suite) unknownModel(ctx context.Context) []finding {
	const falseName = "no-such-model-5f3a9c"
	found := []finding{skip(noRoute)}
	for _, request := range s.everyRoute(sampleTexts[0], chat.Body{"model": falseName}) {
		x, f := s.expectRefusal(ctx, request, "an unknown model name", evidence.Warning)
		var reply takenAnyway
		if !s.gone() && x.Decode(&reply) {
			f = x.warn("answered by %s", s.quote(reply.Model))
			if reply.Model == falseName {
				f = x.fail("the reply claims to be from the false name")
			}
		}
		found = append(found, f.on(request.Path))
	}
	return found
}

func (s *suite) errorShapes(context.Context) []finding {
	found := []finding{skip("the server refused nothing")}
	for _, x := range s.refusals {
		var body struct{ Error map[string]any }
		err := json.Unmarshal(x.Body, &body)
		missing := slices.DeleteFunc([]string{"type", "param", "code"}, func(key string) bool {
			_, has := body.Error[key]
			return has
		})
		switch message, _ := body.Error["message"].(string); {
		case err != nil || message == "":
			found = append(found, x.fail("a body is not JSON with an error.message"))
		case len(missing) > 0:
			found = append(found, x.warn("error lacks %s", strings.Join(missing, ", ")))
		default:
			found = append(found, x.pass(""))
		}
	}
	return found
}
