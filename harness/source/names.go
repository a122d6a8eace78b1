package source

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/model"
	"census/harness/model/gguf"
)

const separators = "-_. "

// A word is a quantisation's tag, which takes in publishers' own such as UD-Q4_K_XL, or else runs
// up to a separator. A version such as 3.1 is one word.
var wordPattern = regexp.MustCompile(`(?i)^[-_. ]*(?:` +
	`((?:UD-)?[IT]?Q\d(?:_(?:\d|K|KS|KT|NL|X*[SML]))+|B?FP?(?:16|32)|MXFP4(?:_MOE)?|NVFP4)(?:[-_. ]|$)` +
	`|((?:\d\.\d|[^-_. ])+))`)

// stem is a file's name without its folder, shard numbers and extension, cut into words.
type stem struct {
	text  string
	words []word
}

type word struct {
	text   string
	offset int
	tag    bool
}

func stemOf(file string) stem {
	s := stem{text: path.Base(file)}
	if shard, ok := gguf.ParseShard(s.text); ok {
		s.text = shard.Prefix
	} else if format := model.FormatOf(s.text); format == model.GGUF || format == model.HGN || format == model.Pack {
		s.text = s.text[:len(s.text)-len(format)]
	}
	for at := 0; ; {
		found := wordPattern.FindStringSubmatchIndex(s.text[at:])
		if found == nil {
			return s
		}
		from, to := at+max(found[2], found[4]), at+max(found[3], found[5])
		s.words, at = append(s.words, word{s.text[from:to], from, found[2] >= 0}), to
	}
}

// Stem is a file's name without its folder, shard numbers and extension.
func Stem(file string) string { return stemOf(file).text }

// Tag is the quantisation in a file's own name, as llama.cpp spells it, or "".
// Of several it is the longest, and then the last.
func Tag(file string) (tag string) {
	for _, word := range stemOf(file).words {
		if word.tag && len(word.text) >= len(tag) {
			tag = word.text
		}
	}
	return tagSpelling.Replace(strings.ToUpper(tag))
}

var tagSpelling = strings.NewReplacer("UD-", "", "FP16", "F16", "FP32", "F32")

// family is the words before the tag, which all quantisations of a model share.
func (s stem) family() []word {
	if tag := slices.IndexFunc(s.words, func(w word) bool { return w.tag }); tag >= 0 {
		return s.words[:tag]
	}
	return s.words
}

func shared(a, b []word) []word {
	n := 0
	for n < len(a) && n < len(b) && strings.EqualFold(a[n].text, b[n].text) {
		n++
	}
	return a[:n]
}

func (s stem) startsWith(words []word) bool {
	return len(words) > 0 && len(shared(words, s.words)) == len(words)
}

// largestFamily is that of the model with the most quantisations, or nil where none stands out.
func largestFamily(stems []stem) (largest []word) {
	members, most := map[string]int{}, 1
	for _, s := range stems {
		family := s.family()
		if len(family) == len(s.words) {
			continue
		}
		key := s.text[:s.words[len(family)].offset]
		members[key]++
		if members[key] > most {
			largest, most = family, members[key]
		} else if members[key] == most {
			largest = nil
		}
	}
	return largest
}

// without drops the first n words, but never the last.
func (s stem) without(n int) string {
	if n == 0 {
		return s.text
	}
	return s.text[s.words[min(n, len(s.words)-1)].offset:]
}

// Names gives each model what sets its file name apart. A file that starts as the reference's does is
// named by the rest, which no other file can change. Where none does, the model with the most quantisations
// stands in for the reference, so that a stray file renames nothing. The others lose the words that all start with.
// A tag is always kept, since the next file may be another quantisation. The reference may be empty.
// A model that has a Name keeps it.
func Names(models []Model, reference, pattern string) []string {
	files := slices.DeleteFunc(slices.Clone(models), func(m Model) bool { return m.Name != "" })
	fromFiles := namesOfFiles(files, reference, pattern)
	names := make([]string, len(models))
	for i, model := range models {
		names[i] = display.Line(model.Name)
		if model.Name == "" {
			names[i], fromFiles = fromFiles[0], fromFiles[1:]
		}
	}
	renameClashes(names, func(i int) string { return display.Line(models[i].Path) })
	return names
}

func namesOfFiles(models []Model, reference, pattern string) []string {
	if len(models) == 0 {
		return nil
	}
	stems := make([]stem, len(models))
	for i, model := range models {
		stems[i] = stemOf(model.Path)
	}
	common := stems[0].family()
	if len(models) == 1 && len(common) == len(stems[0].words) {
		common = shared(common, stemOf(pattern).words)
	}
	for _, stem := range stems {
		common = shared(common, stem.words)
	}
	names, family := make([]string, len(models)), stemOf(reference).family()
	if !slices.ContainsFunc(stems, func(s stem) bool { return s.startsWith(family) }) {
		family = largestFamily(stems)
	}
	for i, stem := range stems {
		if stem.startsWith(family) {
			names[i] = stem.without(len(family))
		} else {
			names[i] = stem.without(len(common))
		}
	}

	// Files of one name are told apart by their folders, and failing that by all of their paths.
	top := commonFolder(models)
	within := func(i int) string { return strings.TrimPrefix(models[i].Path, top) }
	alike := !slices.ContainsFunc(stems, func(s stem) bool { return s.text != stems[0].text })
	renameClashes(names, func(i int) string {
		folder := strings.ReplaceAll(strings.TrimSuffix(within(i), path.Base(within(i))), "/", "-")
		if alike && folder != "" && Tag(models[i].Path) == "" {
			return strings.TrimSuffix(folder, "-")
		}
		return folder + names[i]
	})
	renameClashes(names, within)
	for i, name := range names {
		names[i] = display.Line(cmp.Or(strings.Trim(name, separators), within(i)))
	}
	return names
}

func renameClashes(names []string, rename func(i int) string) {
	uses := map[string]int{}
	for _, name := range names {
		uses[name]++
	}
	for i, name := range names {
		if uses[name] > 1 {
			names[i] = rename(i)
		}
	}
}

// commonFolder ends in a slash, or is empty.
func commonFolder(models []Model) string {
	top, _ := path.Split(models[0].Path)
	for _, model := range models {
		for !strings.HasPrefix(model.Path, top) {
			top, _ = path.Split(top[:len(top)-1])
		}
	}
	return top
}
