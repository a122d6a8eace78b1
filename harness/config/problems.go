package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"gopkg.in/yaml.v3"
)

// source remembers where each setting stands in the file, and what is wrong so far.
type source struct {
	// File is the config's path as the user gave it.
	File string `yaml:"-"`
	// Dir is the absolute folder that relative paths start from.
	Dir string `yaml:"-"`

	lines    map[string]int
	origins  map[string]string
	hints    map[string]string
	problems Problems
	// secrets are the values of the variables in the file that are named like a secret.
	secrets []string
	// defaults holds a mapping for each stage that was given some.
	defaults map[string]*yaml.Node
	// whole is set in a view, and takes its problems.
	whole *source
}

// Derived says that a setting, such as a row of a glob, came from another, where its problems then belong.
func (s *source) Derived(setting, origin string) { s.origins[setting] = origin }

// Problem is one mistake in a config.
type Problem struct {
	File    string
	Line    int
	Message string
	setting string
}

// Problems is every mistake in a config, by line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
	}
	return strings.Join(lines, "\n")
}

// WithoutPlaces leaves out the file and the lines.
func (ps Problems) WithoutPlaces() string {
	messages := make([]string, len(ps))
	for i, p := range ps {
		messages[i] = p.Message
	}
	return strings.Join(messages, "\n")
}

// Problemf notes a mistake in a setting such as "stages.ppl.seq". A setting that
// the file lacks is placed at its nearest parent. Only a setting's first problem
// is kept, since later ones tend to follow from it.
func (s *source) Problemf(setting, format string, args ...any) {
	if s.whole != nil {
		s.whole.Problemf(setting, format, args...)
		return
	}
	for derived, origin := range s.origins {
		if rest, under := strings.CutPrefix(setting+".", derived+"."); under {
			setting = strings.TrimSuffix(origin+"."+rest, ".")
			break
		}
	}
	if s.ErrAt(setting) != nil {
		return
	}
	s.problems = append(s.problems,
		Problem{s.File, s.lineOf(setting), setting + ": " + fmt.Sprintf(format, args...), setting})
}

// Has reports whether the file spells out a setting.
func (s *source) Has(setting string) bool { return s.lines[setting] > 0 }

func (s *source) lineOf(setting string) int {
	for !s.Has(setting) {
		parent := strings.LastIndexByte(setting, '.')
		if parent < 0 {
			return 1
		}
		setting = setting[:parent]
	}
	return s.lines[setting]
}

// Err returns the Problems noted so far, or nil.
func (s *source) Err() error {
	if len(s.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(s.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return s.problems
}

// ErrAt is Err for one setting, for a command that needs no other.
func (s *source) ErrAt(setting string) error {
	if i := slices.IndexFunc(s.problems, func(p Problem) bool { return p.setting == setting }); i >= 0 {
		return s.problems[i : i+1]
	}
	return nil
}

// Nearest finds the known name that typed is most like, and says whether it is close enough to be a slip.
func Nearest(typed string, known []string) (name string, near bool) {
	if len(known) == 0 {
		return "", false
	}
	distance := func(name string) int {
		return levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(name))
	}
	name = slices.MinFunc(known, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return name, distance(name) <= max(2, len(typed)/3)
}

// Suggest describes the way out of an unknown name: the known one that is nearest, or else all of them.
func Suggest[S ~string](typed string, known []S) string {
	names := make([]string, len(known))
	for i, name := range known {
		names[i] = string(name)
	}
	if nearest, near := Nearest(typed, names); near {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(names) == 0 {
		return "there are none"
	}
	return "choose from " + strings.Join(names, ", ")
}
