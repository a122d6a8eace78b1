package source

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/safetensors"
	"census/harness/source/ollama"
)

// ErrNoModel is the error for a glob or a folder that holds no model.
var ErrNoModel = errors.New("no model")

// Model is one checkpoint, however many files it has.
type Model struct {
	// Path is a local path or a pinned hf:// address. For a split model that a glob found, it is the first shard's.
	Path string
	// Name is set where the file's own name says nothing, as in Ollama's store.
	Name string
	// SHA256 is known for a large file on the Hub.
	SHA256 string
	// Safetensors marks a folder of them, and IsTarget such a folder that was itself asked for.
	Safetensors, IsTarget bool
	// info is nil for a model on the Hub, and for a file that is not there.
	info fs.FileInfo
}

// is reports whether two models are the same file, where other may be known by its hash.
func (m Model) is(other Model, otherSum string) bool {
	return m.Path == gguf.FirstShard(other.Path) || os.SameFile(m.info, other.info) ||
		m.SHA256 != "" && (m.SHA256 == other.SHA256 || m.SHA256 == otherSum)
}

// Match is what a path stands for. Without an error, it has at least one model.
type Match struct {
	Models []Model
	Glob   bool
	// Notices say what would have matched, and how to make it usable.
	Notices []string
}

func isGlob(name string) bool { return strings.ContainsAny(name, "*?[{") }

// Escape makes a name match itself alone within a glob.
func Escape(name string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}",
		`\}`).Replace(name)
}

func localModel(path string) Model {
	info, _ := os.Stat(path)
	return Model{Path: path, Name: ollama.NameOf(path), info: info}
}

func localFolder(dir string, isTarget bool) Model {
	folder := localModel(dir)
	folder.Safetensors, folder.IsTarget = true, isTarget
	return folder
}

// MatchLocal lists the models of the given formats that a glob matches. Any other path stands
// for itself, be it there or not, and ollama://NAME for its file.
// What exists is never a pattern, whatever its name holds.
func MatchLocal(pattern string, formats []model.Format) (Match, error) {
	if ollama.IsAddress(pattern) {
		file, err := ollama.Resolve(pattern)
		found := localModel(file)
		found.Name = ollama.NameIn(pattern)
		return Match{Models: []Model{found}}, err
	}
	if whole := wholeOf(pattern); whole != "" && exists(pattern) {
		pieces, _ := glob(filepath.Dir(whole), Escape(filepath.Base(whole))+partGlob) // the pattern is valid
		return Match{}, errors.New(strings.Join(joinAdvice(pieces), "; "))
	}
	dir := pattern
	for !exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	rest, _ := filepath.Rel(dir, pattern)
	if folder := safetensors.FolderOf(pattern); !isGlob(rest) && slices.Contains(formats, model.Safetensors) &&
		exists(pattern) && IsSafetensors(folder) {
		return Match{Models: []Model{localFolder(folder, true)}}, nil
	}
	if !isGlob(rest) {
		return Match{Models: []Model{localModel(pattern)}}, nil
	}
	return matchIn(dir, rest, formats)
}

func matchIn(dir, rest string, formats []model.Format) (Match, error) {
	pattern := filepath.Join(dir, rest)
	if !doublestar.ValidatePattern(rest) {
		return Match{Glob: true}, badPattern(pattern)
	}
	names, err := glob(dir, rest)
	pieces, _ := glob(dir, rest+partGlob) // it fails only where the first does
	found := Match{Glob: true, Notices: joinAdvice(append(pieces, names...))}
	for _, name := range firstShards(names) {
		match := localModel(filepath.Join(dir, name))
		if folder := safetensors.FolderOf(match.Path); slices.Contains(formats, model.Safetensors) &&
			IsSafetensors(folder) {
			match = localFolder(folder, folder == dir)
			if slices.ContainsFunc(found.Models, func(other Model) bool { return other.Path == folder }) {
				continue
			}
		} else if match.info != nil && match.info.IsDir() {
			if !slices.Contains(formats, model.Folder) || !exists(filepath.Join(match.Path, "config.json")) {
				continue
			}
		} else if !isLocalModel(match, formats) {
			continue
		}
		found.Models = append(found.Models, match)
	}
	if err == nil && len(found.Models) == 0 {
		err = found.noModel("matches", pattern, formats)
	}
	return found, err
}

func glob(dir, pattern string) ([]string, error) {
	return doublestar.Glob(os.DirFS(dir), pattern,
		doublestar.WithCaseInsensitive(), doublestar.WithNoHidden(), doublestar.WithNoFollow())
}

// MatchFolder lists the models in a folder and the folders right below it, where the Hub keeps large quantisations.
// It also looks where ~/.ollama keeps its blobs.
func MatchFolder(dir string, formats []model.Format) (Match, error) {
	found, err := matchIn(dir, "{*,*/*,models/blobs/*}", formats)
	if errors.Is(err, ErrNoModel) {
		err = found.noModel("in", dir, formats)
	}
	return found, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func badPattern(pattern string) error {
	return fmt.Errorf(`%s is neither a file nor a valid glob; close the [ or {, or write \ before it`, pattern)
}

func (m Match) noModel(relation, place string, formats []model.Format) error {
	advice := cmp.Or(strings.Join(m.Notices, "; "), "check the path, or convert a model of another format first")
	kinds := make([]string, len(formats))
	for i, format := range formats {
		kinds[i] = string(format)
	}
	return fmt.Errorf("%w (%s) %s %s; %s", ErrNoModel, strings.Join(kinds, " or "), relation, place, advice)
}

// firstShards leaves one path a split model, sorted.
func firstShards(paths []string) []string {
	for i, path := range paths {
		paths[i] = gguf.FirstShard(path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
