// Package servertest is a stand-in for an OpenAI-compatible server, with aprender's extra
// routes. As it comes it breaks no rule; tests give it the faults that real servers have shipped.
package servertest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Model is the name of the one model served.
const Model = "stand-in"

// Server's fields are set before Start.
type Server struct {
	// Context is in tokens, which are words with the space before them. Unlisted keeps it out of /v1/models.
	Context  int
	Unlisted bool
	// Tokenizes offers /tokenize, with a count that is off by Miscounts in a thousand.
	Tokenizes bool
	Miscounts int
	// Thinks is how many words come before an answer, and Thinking how they are marked.
	Thinks   int
	Thinking Thinking
	// Reach is how many words from a prompt's end the model can read; zero is all of them.
	Reach int
	// Memory is the longest prompt that does not run out of memory; zero is any.
	Memory int
	// Reasons gives the server's own finish_reason in place of "stop" or "length".
	// It applies to prompts of at least ReasonsFrom tokens.
	Reasons     map[string]string
	ReasonsFrom int
	// AnswersAs is the model that generations name, and EmbedsAs the one that embeddings name, if not Model.
	// Only prompts of at least AnswersAsFrom tokens are affected by AnswersAs.
	AnswersAs, EmbedsAs string
	AnswersAsFrom       int
	// Metadata is laid over what /realize/model says.
	Metadata object
	// Poison is text in a request that kills the model behind the routes that start with Kills, or behind all of them.
	// The request itself is answered as usual. From then on those routes answer 404, as mlx_lm.server's do,
	// and the health path still answers 200. With Revives, only that many requests get the 404.
	Poison, Kills string
	Revives       int
	// Fault names the one thing that is wrong.
	Fault string

	URL string

	mu        sync.Mutex
	cached    []string
	generated int
	prefills  int
	requests  int
	reloaded  bool
	down      bool
	poisoned  bool
	// failed counts the requests that got an error because of the poison.
	failed int
}

type object = map[string]any

// Start serves on loopback until the test ends.
func (s *Server) Start(t testing.TB) *Server {
	s.Context = cmp.Or(s.Context, 8192)
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Prefilled is how many tokens of prompts were not in the cache, which holds the last prompt.
func (s *Server) Prefilled() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.prefills
}

// Generated counts the tokens of all its replies.
func (s *Server) Generated() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.generated
}

func (s *Server) has(fault string) bool { return s.Fault == fault }

type request struct {
	Model, Prompt, Content, Path string

	Messages    []struct{ Content string }
	Input, Stop any
	Temperature float64
	MaxTokens   int `json:"max_tokens"`
	Stream      bool
}

// refusal is an answer with an error.
type refusal struct {
	status  int
	message string
}

// events is an answer that is streamed.
type events []any

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if s.has("hangs on NaN") && strings.Contains(string(body), "NaN") {
		<-r.Context().Done()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	var in request
	var answer any = refusal{http.StatusBadRequest, "the body is not valid"}
	if len(body) == 0 || json.Unmarshal(body, &in) == nil {
		answer = s.route(r.URL.Path, in)
	}
	if s.poisoned && r.Method == http.MethodPost && strings.HasPrefix(r.URL.Path, s.Kills) {
		answer = s.answerPoisoned(in, answer)
	}
	if s.Poison != "" && strings.Contains(string(body), s.Poison) {
		s.poisoned = true
	}
	if s.down {
		panic(http.ErrAbortHandler)
	}
	switch answer := answer.(type) {
	case events:
		for _, event := range answer {
			data, _ := json.Marshal(event)
			_, _ = fmt.Fprintf(w, "data: %s\r\n\r\n", data)
		}
		if !s.has("stream never done") {
			_, _ = fmt.Fprint(w, "data: [DONE]\r\n\r\n")
		}
	case refusal:
		w.WriteHeader(answer.status)
		var report any = object{"message": answer.message, "type": "invalid_request_error", "param": nil, "code": nil}
		if s.has("error is a string") {
			report = answer.message
		} else if s.has("error has only a message") {
			report = object{"message": answer.message}
		}
		_ = json.NewEncoder(w).Encode(object{"error": report})
	default:
		_ = json.NewEncoder(w).Encode(answer)
	}
}

// answerPoisoned is what a request gets in place of its sound answer.
func (s *Server) answerPoisoned(in request, sound any) any {
	s.failed++
	switch {
	case s.Revives > 0 && s.failed > s.Revives:
		return sound
	case s.has("gives only short answers once poisoned") && in.MaxTokens < shortBudget:
		return sound
	case s.has("aborts once poisoned"):
		return object{"choices": []object{{"text": "", "finish_reason": "abort"}}}
	case s.has("limits the rate once poisoned"):
		return refusal{http.StatusTooManyRequests, "slow down"}
	}
	return refusal{http.StatusNotFound, "generation thread died"}
}

// Poisoned reports whether a request has held the Poison.
func (s *Server) Poisoned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.poisoned
}

func (s *Server) route(path string, in request) any {
	if in.Model != "" && (in.Model != Model || s.has("refuses its own model")) &&
		!strings.HasSuffix(s.Fault, "any model") {
		return refusal{http.StatusNotFound, "no such model"}
	}
	if !s.has("echoes any model") {
		in.Model = Model
	}
	if s.has("wants a key") && path != "/v1/models" {
		return refusal{http.StatusUnauthorized, "no key"}
	}
	switch path {
	case "/health":
		return object{"model_loaded": !s.has("health denies the model")}
	case "/models":
		return object{"models": []object{{"format": "GGUF", "loaded": true}}}
	case "/v1/models":
		return s.list()
	case "/realize/model":
		metadata := object{"id": fmt.Sprint(Model, s.reloaded), "format": "gguf", "loaded": true}
		maps.Copy(metadata, s.Metadata)
		return metadata
	case "/realize/reload":
		if !s.has("reload takes anything") && (in.Path == "" || strings.HasPrefix(in.Path, "/no/")) {
			return refusal{http.StatusBadRequest, "no such file"}
		}
		s.reloaded = !strings.HasPrefix(s.Fault, "reload")
		return object{"success": true}
	case "/v1/completions", "/v1/chat/completions":
		return s.generate(in)
	case "/v1/embeddings", "/realize/embed", "/api/embeddings":
		return s.embed(path, in)
	case "/tokenize":
		if s.Tokenizes {
			return object{"tokens": make([]int, len(tokenize(in.Content))*(1000+s.Miscounts)/1000)}
		}
	}
	return refusal{http.StatusNotFound, "no such route"}
}

func (s *Server) list() any {
	model := object{"id": Model, "object": "model", "created": 1, "owned_by": "tests"}
	if !s.Unlisted {
		model["max_model_len"] = s.Context
	}
	if s.has("list lacks created") {
		delete(model, "created")
	}
	return object{"object": "list", "data": []object{model}}
}

var tokenPattern = regexp.MustCompile(`\s*\S+`)

func tokenize(text string) []string { return tokenPattern.FindAllString(text, -1) }

// stringsOf reads a field that is a string or a list of them.
func stringsOf(field any) (list []string) {
	items, _ := field.([]any)
	for _, item := range append(slices.Clone(items), field) {
		if text, ok := item.(string); ok {
			list = append(list, text)
		}
	}
	return list
}
