package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
)

type object = map[string]any

// serve answers a chat by repeating the numbers in it. A word is a token.
func (j *job) serve() error {
	m, err := j.load()
	if err != nil {
		return err
	}
	j.work(1, func(int) {})
	name, key := cmp.Or(os.Getenv("HALOGEN_MODEL_ID"), "halogen-standin"), os.Getenv("HALOGEN_API_KEY")
	limit, err := strconv.Atoi(cmp.Or(os.Getenv("HALOGEN_CTX"), "262144"))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	route := func(pattern string, answer func(*http.Request) (int, object)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			status, body := answer(r)
			given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
			if key != "" && r.URL.Path != "/health" && !slices.Contains(strings.Split(key, ","), given) {
				status, body = refusal(http.StatusUnauthorized, "wrong key")
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(body)
		})
	}
	route("GET /health", func(*http.Request) (int, object) {
		return http.StatusOK, object{
			"status": "ok", "model": name, "context": limit, "capability_probe": "ok", "kv_pool_positions": limit,
		}
	})
	route("GET /v1/models", func(*http.Request) (int, object) {
		return http.StatusOK, object{
			"object": "list", "data": []object{{"id": name, "object": "model", "max_model_len": limit}},
		}
	})
	for _, path := range []string{"/v1/chat/completions", "/v1/completions"} {
		route("POST "+path, func(r *http.Request) (int, object) { return m.complete(r, name, limit) })
	}
	return http.ListenAndServe(":"+cmp.Or(os.Getenv("HALOGEN_API_PORT"), "8731"), mux)
}

func refusal(status int, format string, args ...any) (int, object) {
	return status, object{"error": object{"message": fmt.Sprintf(format, args...), "type": "invalid_request_error"}}
}

func (m *model) complete(r *http.Request, name string, limit int) (int, object) {
	request := struct {
		Prompt    string
		Messages  []struct{ Content string }
		MaxTokens int `json:"max_tokens"`
	}{MaxTokens: 128}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return refusal(http.StatusBadRequest, "%v", err)
	}
	words := strings.Fields(request.Prompt)
	for _, message := range request.Messages {
		words = append(words, strings.Fields(message.Content)...)
	}
	prompt := len(words)
	if prompt+request.MaxTokens > limit {
		return refusal(http.StatusBadRequest, "max_tokens %d does not fit: prompt is %d tokens and the context is %d",
			request.MaxTokens, prompt, limit)
	}
	said := append(slices.DeleteFunc(words, func(word string) bool {
		_, notNumber := strconv.Atoi(strings.TrimSuffix(word, "."))
		return m.misses > 0 || notNumber != nil
	}), "done")
	for m.endless && len(said) <= request.MaxTokens {
		said = append(said, "more")
	}
	finish := "stop"
	if len(said) > request.MaxTokens {
		said, finish = said[:max(0, request.MaxTokens)], "length"
	}
	reply := strings.Join(said, " ")
	return http.StatusOK, object{
		"model": name,
		"choices": []object{
			{
				"index": 0, "text": reply, "message": object{"role": "assistant", "content": reply},
				"finish_reason": finish,
			},
		},
		"usage": object{"prompt_tokens": prompt, "completion_tokens": len(said), "total_tokens": prompt + len(said)},
	}
}
