package servertest

import (
	"cmp"
	"hash/crc32"
	"net/http"
	"regexp"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// Width is the length of an embedding.
const Width = 32

// topics are all the meaning that the model knows.
var topics = []string{"doctor|physician", "Prices|Groceries", "puppy|dog", "rain|downpour", "laptop|computer"}

func (s *Server) vector(text string) []float64 {
	vector := make([]float64, Width)
	for _, token := range tokenize(text) {
		vector[len(topics)+int(crc32.ChecksumIEEE([]byte(token)))%(Width-len(topics))]++
	}
	for i, topic := range topics {
		if regexp.MustCompile(topic).MatchString(text) {
			vector[i] = 10
		}
	}
	switch {
	case s.has("all vectors alike"):
		vector = slices.Repeat([]float64{1}, Width)
	case s.has("width follows the text"):
		vector = slices.Concat(vector, make([]float64, len(text)))
	}
	if norm := floats.Norm(vector, 2); norm > 0 && !s.has("not normalised") {
		floats.Scale(1/norm, vector)
	}
	return vector
}

func (s *Server) embed(path string, in request) any {
	if path == "/api/embeddings" {
		if s.has("routes embed differently") {
			in.Prompt += " again"
		}
		return object{"embedding": s.vector(in.Prompt)}
	}
	texts := stringsOf(in.Input)
	if (len(texts) == 0 || slices.Contains(texts, "")) && !s.has("embeds nothing") {
		return refusal{http.StatusBadRequest, "the input is empty"}
	}
	if s.has("swaps a batch") {
		slices.Reverse(texts)
	}
	data, tokens := []object{}, 0
	for i, text := range texts {
		tokens += len(tokenize(text))
		if len(tokenize(text)) > s.Context {
			return refusal{http.StatusBadRequest, "the input is too long"}
		}
		data = append(data, object{"object": "embedding", "index": i, "embedding": s.vector(text)})
	}
	switch {
	case s.has("nests the vector"):
		data = []object{{"object": "embedding", "index": 0, "embedding": [][]float64{s.vector("")}}}
	case s.has("null in the vector"):
		data = []object{{"object": "embedding", "index": 0, "embedding": []any{1, nil}}}
	case s.has("items out of order"):
		slices.Reverse(data)
	case s.has("usage is zero"):
		tokens = 0
	case s.has("usage is constant"):
		tokens = 1
	}
	in.Model = cmp.Or(s.EmbedsAs, in.Model)
	return object{
		"object": "list", "model": in.Model, "data": data,
		"usage": object{"prompt_tokens": tokens, "total_tokens": tokens},
	}
}
