package haystack

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf8"
)

// Doors name the needles of one haystack. They are one token each in real vocabularies
// and equally long in letters, so that every question has the same length.
var Doors = []string{"green", "black", "white"}

// Needle is one hidden code.
type Needle struct {
	Door, Code string
	// Position is the share of the filler that lies before it.
	Position float64
}

// Sentence is the needle as it stands in a haystack.
func (n Needle) Sentence() string {
	return fmt.Sprintf("The secret code of the %s door is %s.", n.Door, n.Code)
}

// Question asks for the needle's code.
func (n Needle) Question() string {
	return fmt.Sprintf("What is the secret code of the %s door?", n.Door)
}

// Haystack is filler with needles in it.
type Haystack struct {
	Needles []Needle
	// Label opens the prompt. Changing it defeats a server's prompt cache.
	Label string
	// Task, if set, ends the prompt in place of a question about a needle.
	Task string

	filler string
	start  int
	// The needles lie in body bytes of filler. The rest makes the length exact.
	body, tail, words, digits int
}

// New hides one needle at each position, of which there are at most len(Doors).
// It holds no filler until Fit.
func New(filler string, seed uint64, positions ...float64) *Haystack {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &Haystack{filler: filler}
	for i, position := range positions {
		h.Plant(random, Doors[i], position)
	}
	if filler != "" {
		h.start = boundary(filler, random.IntN(len(filler)), lookBack)
	}
	return h
}

// Plant adds a needle with a code that no other has.
func (h *Haystack) Plant(random *rand.Rand, door string, position float64) Needle {
	for {
		needle := Needle{door, fmt.Sprint(100_000 + random.IntN(900_000)), position}
		if !slices.ContainsFunc(h.Needles, func(n Needle) bool { return n.Code == needle.Code }) {
			h.Needles = append(h.Needles, needle)
			return needle
		}
	}
}

// Repeats reports whether the prompt needed more filler than there is.
func (h *Haystack) Repeats() bool { return h.body+h.tail > len(h.filler) }

// Prompt asks for one needle. Prompts for one haystack differ only in their last few tokens.
func (h *Haystack) Prompt(needle Needle) string {
	text := h.text(h.body + h.tail)
	var prompt strings.Builder
	prompt.WriteString("Read this text" + h.Label + ".")
	if h.Task == "" {
		prompt.WriteString(" It holds secret codes, and you will be asked for one.")
	}
	prompt.WriteString("\n\n")
	done := 0
	for _, n := range slices.SortedStableFunc(slices.Values(h.Needles), byPosition) {
		at := max(done, boundary(text, int(n.Position*float64(h.body)), min(lookBack, h.body/100)))
		prompt.WriteString(text[done:at] + "\n" + n.Sentence() + "\n")
		done = at
	}
	// Padding follows a word. After white space, its first piece would split that run and add two tokens.
	prompt.WriteString(text[done:] + "\nEnd" + strings.Repeat(" a", h.words) + strings.Repeat("7", h.digits))
	prompt.WriteString("\n\n" + cmp.Or(h.Task, "Answer with the code only. "+needle.Question()))
	return prompt.String()
}

func byPosition(a, b Needle) int { return cmp.Compare(a.Position, b.Position) }

// text is about size bytes of filler, going round to its start if need be.
func (h *Haystack) text(size int) string {
	var text strings.Builder
	for from := h.start; text.Len() <= size && h.filler != ""; from = 0 {
		text.WriteString(h.filler[from:min(len(h.filler), from+size+1-text.Len())])
	}
	return text.String()[:boundary(text.String(), size, 0)]
}

// lookBack is the furthest, in bytes, that a cut moves to fall between sentences.
const lookBack = 300

// boundary is the best place to cut in the reach bytes before at: after a line, a sentence, a word
// or at least a character.
func boundary(text string, at, reach int) int {
	if at >= len(text) {
		return len(text)
	}
	from := max(0, at-reach)
	for _, mark := range []string{"\n", ". ", "。", " "} {
		if i := strings.LastIndex(text[from:at], mark); i >= 0 {
			return from + i + len(mark)
		}
	}
	for at > 0 && !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}
