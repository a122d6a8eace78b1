package config

import (
	"encoding"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"census/harness/redact"
)

// Section is a stage's settings, kept unread until that stage asks for them.
type Section struct{ node *yaml.Node }

// Settings reads stages.<name> over the defaults already in some structs with yaml tags, given as pointers.
// Each key must belong to one of them. It reports whether the file lists that stage.
func (c *Config) Settings(name string, into ...any) bool {
	section, listed := c.Stages[name]
	var structs []reflect.Value
	for _, pointer := range into {
		structs = append(structs, reflect.ValueOf(pointer).Elem())
	}
	for _, node := range []*yaml.Node{c.defaults[name], section.node} {
		if node != nil {
			c.decodeStruct("stages."+name, node, structs...)
		}
	}
	return listed
}

// Hint says what to write instead, should the file hold this unknown key. It must come before the key is read.
func (s *source) Hint(setting, hint string) { s.hints[setting] = hint }

// decode walks the node itself because yaml.v3 gives no line for a value that is
// later found wrong, and no suggestion for an unknown key.
func (s *source) decode(setting string, node *yaml.Node, into reflect.Value) {
	node = resolved(node)
	if node.Tag == "!!null" {
		return
	}
	switch target := into.Addr().Interface().(type) {
	case *Section:
		target.node = node
		return
	case *Checkpoints:
		*target = s.checkpoints(setting, node)
		return
	case *Corpora:
		*target = s.corpora(setting, node)
		return
	case *Digests, *Names:
		if node.Kind == yaml.ScalarNode {
			into.Set(reflect.MakeSlice(into.Type(), 1, 1))
			s.decode(setting, node, into.Index(0))
			return
		}
	case *Command:
		if node.Kind == yaml.ScalarNode {
			*target = Command{"sh", "-c", node.Value}
			return
		}
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		s.decode(setting, node, into.Elem())
	case reflect.Struct:
		s.decodeStruct(setting, node, into)
	case reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		for _, entry := range s.entries(setting, node) {
			value := reflect.New(into.Type().Elem()).Elem()
			if value.Kind() == reflect.String && entry.value.Tag == "!!null" {
				s.Problemf(entry.setting, `give it a value; write "" for an empty one`)
			} else if value.CanFloat() && entry.value.Tag == "!!null" {
				s.Problemf(entry.setting, "give it a number")
			}
			s.decode(entry.setting, entry.value, value)
			into.SetMapIndex(reflect.ValueOf(entry.key).Convert(into.Type().Key()), value)
		}
	case reflect.Slice:
		items := s.items(setting, node)
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
		for i, item := range items {
			s.decode(item.setting, item.value, into.Index(i))
		}
	default:
		if node.Kind != yaml.ScalarNode {
			s.Problemf(setting, "write one value here, not a list or a mapping")
		} else if err := s.decodeScalar(node, into); err != nil {
			s.Problemf(setting, "cannot use %q: %v", node.Value, err)
		}
	}
}

func (s *source) decodeStruct(setting string, node *yaml.Node, structs ...reflect.Value) {
	fields := map[string]reflect.Value{}
	for _, into := range structs {
		for _, field := range reflect.VisibleFields(into.Type()) {
			if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "" && name != "-" {
				fields[name] = into.FieldByIndex(field.Index)
			}
		}
	}
	for _, entry := range s.entries(setting, node) {
		switch field, known := fields[entry.key]; {
		case known:
			s.decode(entry.setting, entry.value, field)
		case s.hints[entry.setting] != "":
			s.Problemf(entry.setting, "%s", s.hints[entry.setting])
		case !strings.HasPrefix(entry.setting, "x-"): // a place to define anchors, as in Compose files
			s.Problemf(entry.setting, "unknown key %q (%s)",
				entry.key, Suggest(entry.key, slices.Sorted(maps.Keys(fields))))
		}
	}
}

func (s *source) decodeScalar(node *yaml.Node, into reflect.Value) error {
	text, err := s.expandVariables(node.Value)
	if err != nil {
		return err
	}
	switch target := into.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *Path:
		*target, err = s.absolute(text)
	case *int:
		err = (*Count)(target).UnmarshalText([]byte(text))
	case *float64:
		*target, err = strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(*target) || math.IsInf(*target, 0) {
			return fmt.Errorf("write a number such as %v; shares are fractions, not percentages", 0.95)
		}
	case *bool:
		if (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(target) != nil {
			return fmt.Errorf("write %v or %v", true, false)
		}
	default:
		into.SetString(text)
	}
	return err
}

var variablePattern = regexp.MustCompile(`\$\{\w+\}`)

// expandVariables leaves $NAME and a lone $ alone: file names and commands hold them.
func (s *source) expandVariables(text string) (expanded string, err error) {
	expanded = variablePattern.ReplaceAllStringFunc(text, func(reference string) string {
		name := reference[2 : len(reference)-1]
		value, set := os.LookupEnv(name)
		if !set {
			err = fmt.Errorf("the variable %s is not set; export it, or write the value here", name)
		}
		if redact.IsSecret(name) {
			s.secrets = append(s.secrets, strings.TrimSpace(value))
		}
		return value
	})
	return expanded, err
}

func (s *source) absolute(path string) (Path, error) {
	switch {
	case path == "" || Path(path).Remote():
		return Path(path), nil
	case path == "~" || strings.HasPrefix(path, "~/"):
		home, err := os.UserHomeDir()
		return Path(filepath.Join(home, path[1:])), err
	case filepath.IsAbs(path):
		return Path(filepath.Clean(path)), nil
	}
	return Path(filepath.Join(s.Dir, path)), nil
}

// entry is a key of a mapping or an index of a list, with its value.
type entry struct {
	key, setting string
	value        *yaml.Node
}

func (s *source) entry(parent, key string, line int, value *yaml.Node) entry {
	setting := strings.TrimPrefix(parent+"."+key, ".")
	s.lines[setting] = line
	return entry{key, setting, resolved(value)}
}

// entries lists a mapping in file order, with what its << keys merge in.
func (s *source) entries(setting string, node *yaml.Node) []entry {
	if node.Kind != yaml.MappingNode {
		s.Problemf(setting, "write a mapping here, as in {key: value}")
		return nil
	}
	var entries, merged []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].Tag != "!!merge" {
			continue
		}
		for _, base := range listOf(pair[1]) {
			merged = append(merged, s.entries(setting, resolved(base))...)
		}
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].Tag == "!!merge" {
			continue
		}
		own := s.entry(setting, resolved(pair[0]).Value, pair[0].Line, pair[1])
		if first := seen[own.key]; first > 0 {
			s.Problemf(own.setting, "already set on line %d; keep one of the two", first)
			continue
		}
		seen[own.key] = pair[0].Line
		entries = append(entries, own)
	}
	for _, inherited := range merged {
		if seen[inherited.key] == 0 {
			seen[inherited.key] = inherited.value.Line
			entries = append(entries, inherited)
		}
	}
	return entries
}

func (s *source) items(setting string, node *yaml.Node) []entry {
	if node.Kind != yaml.SequenceNode {
		s.Problemf(setting, "write a list here, as in [a, b]")
		return nil
	}
	items := make([]entry, len(node.Content))
	for i, item := range node.Content {
		items[i] = s.entry(setting, strconv.Itoa(i), item.Line, item)
	}
	return items
}

func listOf(node *yaml.Node) []*yaml.Node {
	node = resolved(node)
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
