package api

import (
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/model/gguf"
)

const embeddingsPath = "/v1/embeddings"

// Tolerances, as docs/api.md explains them.
const (
	normTolerance    = 1e-3
	leastBatchCosine = 0.995
	leastRouteCosine = 0.9999
	elementTolerance = 1e-6
)

var sampleTexts = []string{
	"The kettle is boiling.",
	"Interest rates rose for the third time this year.",
	"A glacier carves its valley over thousands of years, and leaves boulders far from the mountain that " +
		"they came from.",
}

// embedded is a reply of the embeddings route. Pointers tell an absent field from a zero.
type embedded struct {
	exchange `json:"-"`

	Object string
	Model  *string
	Usage  *chat.Usage
	Data   []struct {
		Object    string
		Index     *int
		Embedding []*float64
	}
	// vectors are in the order of Data. They are nil unless the reply has one of numbers for each input.
	vectors [][]float64
}

func (s *suite) embeddingRequest(path string, input any) chat.Request {
	return chat.Post(path, chat.Body{"model": s.client.Model, "input": input})
}

// embed sends one text as a string and several as a list.
func (s *suite) embed(ctx context.Context, path string, texts ...string) embedded {
	var input any = texts
	if len(texts) == 1 {
		input = texts[0]
	}
	e := embedded{exchange: s.send(ctx, s.embeddingRequest(path, input))}
	if !e.Decode(&e) || len(e.Data) != len(texts) {
		return e
	}
	if e.Model != nil && path == embeddingsPath {
		s.checkModel(*e.Model)
	}
	vectors := make([][]float64, len(texts))
	for i, item := range e.Data {
		if len(item.Embedding) == 0 || slices.Contains(item.Embedding, nil) { // servers write NaN as null
			return e
		}
		for _, element := range item.Embedding {
			vectors[i] = append(vectors[i], *element)
		}
	}
	e.vectors = vectors
	return e
}

// cosine is 0 for vectors that cannot be compared.
func cosine(a, b []float64) float64 {
	if len(a) != len(b) {
		return 0
	}
	value := floats.Dot(a, b) / math.Sqrt(floats.Dot(a, a)*floats.Dot(b, b))
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return 0
	}
	return value
}

func (s *suite) embeddingShape(ctx context.Context) finding {
	e := s.embed(ctx, embeddingsPath, sampleTexts[0])
	switch {
	case e.absent() || e.refused(): // vLLM and llama-server say 400 of a model that they do not embed with
		return e.skip("the server gives no embeddings (%s)", e.status())
	case e.vectors == nil:
		return e.unusable()
	}
	s.embeds, s.batch, s.singles = true, s.embed(ctx, embeddingsPath, sampleTexts...), []embedded{e}
	for _, text := range sampleTexts[1:] {
		s.singles = append(s.singles, s.embed(ctx, embeddingsPath, text))
	}
	if item := e.Data[0]; e.Object != "list" || e.Model == nil || e.Usage == nil || item.Object != "embedding" ||
		item.Index == nil || *item.Index != 0 {
		return e.fail("one of object, model, usage, data[0].object and data[0].index is missing or wrong")
	}
	return e.pass("%d numbers", len(e.vectors[0]))
}

func (s *suite) unitLength(context.Context) finding {
	if s.batch.vectors == nil {
		return s.batch.unusable().softened()
	}
	furthest := 0.0
	for _, vector := range s.batch.vectors {
		norm := floats.Norm(vector, 2)
		furthest = max(furthest, math.Abs(norm-1))
		if furthest > normTolerance {
			return s.batch.warn("a vector has length %.6g", norm)
		}
	}
	return s.batch.pass("within %.1g of 1", furthest)
}

func (s *suite) oneWidth(context.Context) finding {
	short, long := s.singles[0], s.singles[len(s.singles)-1]
	if long.vectors == nil {
		return long.unusable()
	}
	width := len(long.vectors[0])
	if len(short.vectors[0]) != width {
		return long.fail("a short text gives %d numbers and a long one %d", len(short.vectors[0]), width)
	}
	projects := func(t gguf.Tensor) bool {
		return strings.HasPrefix(t.Name, "dense_") || strings.HasPrefix(t.Name, "cls.")
	}
	if s.header == nil || s.header.Metadata.Arch("embedding_length_out").Exists() ||
		slices.ContainsFunc(s.header.Tensors, projects) {
		return long.pass("%d numbers", width)
	}
	if declared, known := s.header.Metadata.Arch("embedding_length").Int(); known && declared != int64(width) {
		return long.warn("%d numbers, where the checkpoint's embedding_length is %d", width, declared)
	}
	return long.pass("%d numbers, the checkpoint's embedding_length", width)
}

func (s *suite) batchMatchesSingles(context.Context) finding {
	for _, e := range append([]embedded{s.batch}, s.singles...) {
		if e.vectors == nil {
			return e.unusable()
		}
	}
	least, inOrder, seen := 1.0, true, map[int]bool{}
	for place, item := range s.batch.Data {
		if item.Index == nil || *item.Index < 0 || *item.Index >= len(s.singles) || seen[*item.Index] {
			return s.batch.fail("the indices are not 0 to %d, once each", len(s.singles)-1)
		}
		index, vector := *item.Index, s.batch.vectors[place]
		own := cosine(vector, s.singles[index].vectors[0])
		nearer := slices.ContainsFunc(s.singles, func(other embedded) bool {
			return cosine(vector, other.vectors[0]) > own
		})
		if nearer || own < leastBatchCosine {
			return s.batch.fail("item %d is not that text's vector when sent alone (cosine %.6f)", index, own)
		}
		least, inOrder, seen[index] = min(least, own), inOrder && index == place, true
	}
	if !inOrder {
		return s.batch.warn("the items are not in the order of their indices")
	}
	return s.batch.pass("least cosine %.6f", least)
}

func (s *suite) routesAgree(ctx context.Context) finding {
	want, found := s.singles[0].vectors[0], []finding{s.singles[0].skip("only one route embeds")}
	compare := func(x exchange, got []float64, exact bool) {
		switch similarity := cosine(want, got); {
		case x.absent() || x.barred():
		case got == nil:
			found = append(found, x.unusable().softened())
		case similarity < leastRouteCosine || exact && !floats.EqualApprox(want, got, elementTolerance):
			found = append(found, x.warn("%s gives another vector (cosine %.6f)", x.request.Path, similarity))
		default:
			found = append(found, x.pass("cosine %.6f", similarity))
		}
	}
	native := s.embed(ctx, "/realize/embed", sampleTexts[0])
	compare(native.exchange, slices.Concat(native.vectors...), true)
	x := s.send(ctx, chat.Post("/api/embeddings", chat.Body{"model": s.client.Model, "prompt": sampleTexts[0]}))
	var ollama struct{ Embedding []float64 }
	x.Decode(&ollama)
	compare(x, ollama.Embedding, native.OK()) // Ollama itself leaves this one unnormalised
	return worst(found...)
}

func (s *suite) emptyInput(ctx context.Context) finding {
	var found []finding
	for _, input := range []string{`""`, `["a",""]`, `[]`} {
		_, f := s.expectRefusal(ctx, s.embeddingRequest(embeddingsPath, json.RawMessage(input)), "input "+input,
			evidence.Fail)
		found = append(found, f)
	}
	return joined(found)
}

func (s *suite) embeddingUsage(context.Context) finding {
	sum := 0
	for _, e := range s.singles {
		if e.Usage == nil {
			return e.fail("the reply has no usage")
		}
		sum += e.Usage.Prompt
	}
	switch usage := s.batch.Usage; {
	case usage == nil || usage.Prompt <= 0:
		return s.batch.fail("usage.prompt_tokens is missing or zero")
	case usage.Prompt != sum || usage.Total != sum:
		return s.batch.warn("prompt_tokens is %d and total_tokens %d, but the texts alone add up to %d",
			usage.Prompt, usage.Total, sum)
	}
	return s.batch.pass("%d tokens", sum)
}
