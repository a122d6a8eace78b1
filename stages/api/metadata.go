package api

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"census/harness/engine/chat"
	"census/harness/model/gguf"
)

func (s *suite) modelList(ctx context.Context) finding {
	x := s.send(ctx, chat.Get(chat.ModelsPath))
	var list struct {
		Object string
		Data   []struct {
			ID, Object string
			Created    *int64
			OwnedBy    *string `json:"owned_by"`
		}
	}
	switch {
	case x.absent():
		return x.skip("no such route")
	case !x.Decode(&list):
		return x.unusable()
	case list.Object != "list" || len(list.Data) == 0:
		return x.fail(`the reply is not an object "list" with a model in it`)
	}
	listed := false
	for _, model := range list.Data {
		if model.ID == "" || model.Object != "model" || model.Created == nil || model.OwnedBy == nil {
			return x.fail("the model %s lacks one of id, object, created and owned_by", s.quote(model.ID))
		}
		listed = listed || model.ID == s.client.Model
	}
	if !listed {
		return x.pass("%s, the name under test, is not among the %d listed", s.quote(s.client.Model), len(list.Data))
	}
	if s.generation && !s.embeds && !slices.ContainsFunc(newRoutes(), func(r *route) bool {
		return !s.send(ctx, s.request(r, r.prompt, chat.Body{"max_tokens": 1})).refused()
	}) {
		return x.fail("%s is listed, but every route refuses it", s.quote(s.client.Model))
	}
	return x.pass("%s is listed", s.quote(s.client.Model))
}

// modelMetadata is aprender's account of its model. It may leave out what it does not know.
type modelMetadata struct {
	exchange `json:"-"`

	ID, Format, Quantization, Architecture string

	Bytes      *int64 `json:"size_bytes"`
	Context    *int64 `json:"context_length"`
	MaxContext *int64 `json:"model_max_context_length"`
	Lineage    struct {
		Hash string `json:"content_hash"`
	}
	Loaded *bool
}

// readMetadata returns with the metadata, if there is none, the finding that says why.
func (s *suite) readMetadata(ctx context.Context) (m modelMetadata, why finding, ok bool) {
	m.exchange = s.send(ctx, chat.Get("/realize/model"))
	if m.absent() {
		return m, m.skip("no such route"), false
	}
	ok = m.Decode(&m)
	return m, m.unusable().softened(), ok
}

func (s *suite) metadataIsTrue(ctx context.Context) finding {
	m, why, ok := s.readMetadata(ctx)
	switch {
	case !ok:
		return why
	case m.Bytes != nil && *m.Bytes == 0:
		return m.warn("size_bytes is 0")
	case s.file.SHA256 == "":
		return m.skip("census does not know the checkpoint's file")
	}
	var untrue []string
	number := func(field string, said *int64, truth int64) {
		if said != nil && truth > 0 && *said != truth {
			untrue = append(untrue, fmt.Sprintf("%s is %d, not %d", field, *said, truth))
		}
	}
	word := func(field, said string, truths ...string) {
		if said != "" && !slices.ContainsFunc(truths, func(truth string) bool {
			return strings.EqualFold(said, truth)
		}) {
			untrue = append(untrue, fmt.Sprintf("%s is %s, not %q", field, s.quote(said), truths[0]))
		}
	}
	number("size_bytes", m.Bytes, s.file.Bytes)
	number("context_length", m.Context, int64(s.client.Context))
	if extension := strings.ToLower(path.Ext(s.file.Name)); extension == ".safetensors" || extension == ".apr" {
		word("format", m.Format, extension[1:])
	}
	if s.header != nil {
		number("model_max_context_length", m.MaxContext, s.header.Metadata.ContextLength())
		word("format", m.Format, "gguf")
		word("architecture", m.Architecture, s.header.Metadata.Architecture())
		if names := quantisations(s.header); len(names) > 0 {
			word("quantization", m.Quantization, names...)
		}
	}
	if len(untrue) > 0 {
		return m.warn("%s", strings.Join(untrue, ", "))
	}
	return m.pass("nothing contradicts the file")
}

// quantisations are the names that a file may truly go by: its file type, and the type of any matrix in it.
func quantisations(header *gguf.Header) (names []string) {
	if fileType, stated := header.Metadata.FileType(); stated {
		names = append(names, fileType.String())
	}
	for _, tensor := range header.Tensors {
		if len(tensor.Shape) > 1 {
			names = append(names, tensor.Type.String())
		}
	}
	return names
}

func (s *suite) contentHash(ctx context.Context) finding {
	m, why, ok := s.readMetadata(ctx)
	hash := strings.ToLower(m.Lineage.Hash)
	algorithm, digest, named := strings.Cut(hash, ":")
	switch {
	case !ok:
		return why
	case hash == "":
		return m.pass("omitted")
	case isRepetition(hash) || named && isRepetition(digest):
		return m.warn("%s is a placeholder", s.quote(hash))
	case algorithm != "sha256" || s.file.SHA256 == "":
		return m.skip("census cannot recompute %s", s.quote(hash))
	case digest != string(s.file.SHA256):
		return m.warn("%s is not the file's SHA-256", s.quote(hash))
	}
	return m.pass("the file's SHA-256")
}

// isRepetition reports whether a text is one piece over and over. Such a text recurs early in its own double.
func isRepetition(text string) bool {
	return text == "" || strings.Index((text + text)[1:], text)+1 < len(text)
}

func (s *suite) loadedAgrees(ctx context.Context) finding {
	loaded, formats := map[string]bool{}, map[string]bool{}
	claim := func(route string, isLoaded *bool, format string) {
		if isLoaded != nil {
			loaded[route] = *isLoaded
		}
		if format != "" {
			formats[strings.ToLower(format)] = true
		}
	}
	x := s.send(ctx, chat.Get("/health"))
	var health struct {
		Loaded *bool `json:"model_loaded"`
	}
	x.Decode(&health)
	claim("/health", health.Loaded, "")
	var list struct{ Models []modelMetadata }
	if s.send(ctx, chat.Get("/models")).Decode(&list) && len(list.Models) == 1 {
		claim("/models", list.Models[0].Loaded, list.Models[0].Format)
	}
	if m, _, ok := s.readMetadata(ctx); ok {
		claim("/realize/model", m.Loaded, m.Format)
	}
	if len(loaded) == 0 {
		return x.skip("no route says whether a model is loaded")
	}
	for _, r := range newRoutes() {
		if tried := s.send(ctx, s.request(r, r.prompt, chat.Body{"max_tokens": 1})); s.generation && !tried.absent() &&
			!tried.barred() {
			loaded[r.path] = tried.OK()
		}
	}
	switch states := slices.Collect(maps.Values(loaded)); {
	case slices.Contains(states, true) && slices.Contains(states, false):
		return x.warn("they disagree on whether a model is loaded: %v", loaded)
	case len(formats) > 1:
		return x.warn("they disagree on the format: %q", slices.Sorted(maps.Keys(formats)))
	}
	return x.pass("%d routes agree", len(loaded))
}
