package chat

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// listedModel is one entry in a server's list of models.
type listedModel struct {
	ID      string `json:"id"`
	OwnedBy string `json:"owned_by"`
	// Aliases are llama-server's other names for the model.
	Aliases []string `json:"aliases"`
	// Root is the path that vLLM loaded the model from. Parent is set if the model is an adapter on top of another.
	Root   string `json:"root"`
	Parent string `json:"parent"`
	// OpenAI has no field for the context length. These are vLLM's and the one most others use.
	MaxModelLen   int `json:"max_model_len"`
	ContextLength int `json:"context_length"`
}

// goesBy reports whether the name is the model's ID or one of its aliases.
func (m listedModel) goesBy(name string) bool {
	return sameName(m.ID, name) ||
		slices.ContainsFunc(m.Aliases, func(alias string) bool { return sameName(alias, name) })
}

// sameAs reports whether two entries are names of one model. Some servers give an adapter its base model's root.
func (m listedModel) sameAs(other listedModel) bool {
	return m.goesBy(other.ID) || other.goesBy(m.ID) || m.Root != "" && m.Root == other.Root && m.Parent == other.Parent
}

// modelList is what a server lists. It is empty if the server has no such route.
type modelList []listedModel

// find returns the entry that goes by the name, and prefers one that is spelled exactly so.
func (l modelList) find(name string) (listedModel, bool) {
	i := slices.IndexFunc(l, func(m listedModel) bool { return m.ID == name })
	if i < 0 {
		i = slices.IndexFunc(l, func(m listedModel) bool { return m.goesBy(name) })
	}
	if i < 0 {
		return listedModel{}, false
	}
	return l[i], true
}

// single reports whether the list holds exactly one model, under however many names.
func (l modelList) single() bool {
	return len(l) > 0 && !slices.ContainsFunc(l, func(m listedModel) bool { return !m.sameAs(l[0]) })
}

// sameModel reports whether a reply that names answered can come from the model that was asked for.
func (l modelList) sameModel(asked, answered string) bool {
	if sameName(asked, answered) || isSnapshot(asked, answered) {
		return true
	}
	entry, listed := l.find(asked)
	if !listed {
		return false
	}
	if other, alsoListed := l.find(answered); alsoListed {
		return entry.sameAs(other)
	}
	if entry.Parent == "" && entry.Root == answered {
		return true
	}
	// A router lists a name of its own, and passes on the reply of the server behind it. That server
	// may leave out the router's prefix, or give the path of its file.
	_, unprefixed, prefixed := strings.Cut(asked, "/")
	if prefixed && (sameName(unprefixed, answered) || isSnapshot(unprefixed, answered)) {
		return true
	}
	file := strings.TrimSuffix(canonical(answered), ".gguf")
	return strings.HasSuffix("/"+file, "/"+strings.TrimSuffix(canonical(asked), ".gguf"))
}

// canonical drops letter case, and the tag that Ollama adds to a name that has none.
func canonical(name string) string { return strings.TrimSuffix(strings.ToLower(name), ":latest") }

func sameName(a, b string) bool { return canonical(a) == canonical(b) }

var (
	fullDate    = regexp.MustCompile(`^[-@]20\d\d-?(0[1-9]|1[0-2])-?[0-3]\d$`)
	monthAndDay = regexp.MustCompile(`^-(0[1-9]|1[0-2])[0-3]\d$`)
)

// isSnapshot reports whether answered is asked with a date after it, as hosted services resolve a name.
// Four digits count only for OpenAI's older models. Elsewhere they mark a training step or a new release.
func isSnapshot(asked, answered string) bool {
	family := strings.TrimSuffix(canonical(asked), "-latest")
	suffix, found := strings.CutPrefix(canonical(answered), family)
	if !found {
		return false
	}
	return fullDate.MatchString(suffix) || strings.HasPrefix(family, "gpt-") && monthAndDay.MatchString(suffix)
}

// shown prepares a name that the server gave for a message or for the evidence.
func (c *Client) shown(name string) string {
	const longest = 200
	name = c.Redact(name)
	if len(name) > longest {
		return strings.ToValidUTF8(name[:longest], "") + "..."
	}
	return name
}

// listedNames quotes the first few names in the server's list.
func (c *Client) listedNames() string {
	const most = 5
	var names []string
	for _, model := range c.models[:min(len(c.models), most)] {
		names = append(names, strconv.Quote(c.shown(model.ID)))
	}
	if len(c.models) > most {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}
