package config

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"census/harness/source/corpus"
)

// Chat reports whether the corpus is conversations instead of plain text. A .jsonl file always is. Any other
// local file goes by its content. A remote one goes by its extension, since a run is planned before the download.
func (c Corpus) Chat() bool {
	switch strings.ToLower(path.Ext(c.fileName())) {
	case ".jsonl":
		return true
	case ".json", ".ndjson":
		return c.Path.Remote() || c.holdsConversations
	}
	return c.holdsConversations
}

// fileName leaves out a URL's query, which may be a signature, and prefers the member of an archive.
func (c Corpus) fileName() string {
	if address, err := url.Parse(string(c.Path)); err == nil && c.Path.Remote() {
		return path.Base(cmp.Or(address.Fragment, address.Path))
	}
	return path.Base(string(c.Path))
}

// Checkpoint finds a checkpoint by name.
func (c *Config) Checkpoint(name string) (Checkpoint, bool) {
	i := slices.IndexFunc(c.Checkpoints, func(checkpoint Checkpoint) bool { return checkpoint.Name == name })
	if i < 0 {
		return Checkpoint{}, false
	}
	return c.Checkpoints[i], true
}

// KnobsFor is the knob set with the checkpoint's own laid over it.
func (c *Config) KnobsFor(checkpoint Checkpoint) Knobs {
	knobs := Knobs{}
	if checkpoint.Engine == "" {
		maps.Copy(knobs, c.Knobs)
	}
	maps.Copy(knobs, checkpoint.Knobs)
	return knobs
}

func (s *source) checkpoints(setting string, node *yaml.Node) Checkpoints {
	var checkpoints Checkpoints
	for _, entry := range s.entries(setting, node) {
		checkpoint := Checkpoint{Name: entry.key}
		s.pathOrMapping(entry, &checkpoint.Path, &checkpoint)
		if checkpoint.GPULayers != "" {
			if checkpoint.Knobs == nil {
				checkpoint.Knobs = Knobs{}
			}
			if _, twice := checkpoint.Knobs["n-gpu-layers"]; twice {
				s.Problemf(entry.setting+".n-gpu-layers", "also set in this checkpoint's knobs; keep one of the two")
			}
			checkpoint.Knobs["n-gpu-layers"] = checkpoint.GPULayers
			s.lines[entry.setting+".knobs.n-gpu-layers"] = s.lines[entry.setting+".n-gpu-layers"]
		}
		checkpoints = append(checkpoints, checkpoint)
	}
	return checkpoints
}

func (s *source) corpora(setting string, node *yaml.Node) Corpora {
	entries, named := []entry{{setting: setting, value: node}}, false
	switch node.Kind {
	case yaml.SequenceNode:
		entries = s.items(setting, node)
	case yaml.MappingNode:
		byName := s.entries(setting, node)
		named = !slices.ContainsFunc(byName, func(e entry) bool { return e.key == "path" || e.key == "sha256" })
		if named {
			entries = byName
		}
	}
	var corpora Corpora
	for _, entry := range entries {
		text := Corpus{Name: entry.key}
		s.pathOrMapping(entry, &text.Path, &text)
		if file := text.fileName(); !named {
			text.Name = strings.TrimSuffix(file, path.Ext(file))
		}
		text.holdsConversations = !text.Path.Remote() && corpus.HoldsConversations(string(text.Path))
		switch {
		case text.Path == "":
			s.Problemf(entry.setting, "give the text's path")
		case text.Path.Remote() && text.SHA256 == "":
			s.Problemf(entry.setting, "a URL needs a hash; write {path: URL, sha256: HASH}")
		case slices.ContainsFunc(corpora, func(c Corpus) bool { return c.Name == text.Name }):
			s.Problemf(entry.setting, "two texts are called %q; name them, as in {prose: a.txt, code: b.txt}",
				text.Name)
		}
		s.lines["corpus."+text.Name] = s.lineOf(entry.setting)
		corpora = append(corpora, text)
	}
	return corpora
}

// pathOrMapping lets a bare path stand for {path: ...}.
func (s *source) pathOrMapping(entry entry, path *Path, mapping any) {
	into := mapping
	if entry.value.Kind == yaml.ScalarNode {
		into = path
	}
	s.decode(entry.setting, entry.value, reflect.ValueOf(into).Elem())
}
