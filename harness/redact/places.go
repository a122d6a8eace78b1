package redact

import (
	"regexp"
	"strings"

	"census/harness/evidence"
)

const hidden = "[hidden]"

// place matches a path or an address, and not a ratio such as 31/31.
var place = regexp.MustCompile(`(^|[^\w])[~.]*/[^/\s]|://|\b\d+(\.\d+){3}\b`)

var plainNumber, plainWord = regexp.MustCompile(`^-?\d*\.?\d+$`), regexp.MustCompile(`^[\w"]*$`)

// Places hides the values that name a path or an address, for what is to be published. A knob keeps its value only
// if that is a number or, for an option, one word. A variable's word may be a host's name.
func Places(fields evidence.Fields) evidence.Fields {
	shared := fields.With(nil)
	for name, value := range shared {
		knob, isKnob := strings.CutPrefix(name, evidence.KnobPrefix)
		plain := plainNumber.MatchString(value) || plainWord.MatchString(value) && knob != strings.ToUpper(knob)
		if name == evidence.FieldPrograms {
			shared[name] = evidence.WithoutParts(value) // which would list all of a Python's packages
		} else if place.MatchString(value) || isKnob && !plain {
			shared[name] = hidden
		}
	}
	return shared
}

// PlacesIn hides each word of a text that names a path or an address.
func PlacesIn(text string) string {
	words := strings.Split(text, " ")
	for i, word := range words {
		// A closing tag, such as the token </s>, is no path.
		if place.MatchString(strings.ReplaceAll(word, "</", "<")) {
			words[i] = hidden
		}
	}
	return strings.Join(words, " ")
}
