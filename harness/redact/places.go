package redact

import (
	"regexp"
	"strconv"
	"strings"

	"census/harness/evidence"
)

const hidden = "[hidden]"

// place matches a path or an address, and not a ratio such as 31/31.
var place = regexp.MustCompile(`(^|[^\w])[~.]*/[^/\s]|://|\b\d+(\.\d+){3}\b`)

// Places hides the values that name a path or an address, for what is to be published. It also hides the value of
// each variable among the knobs, other than a number, since that may name a host.
func Places(fields evidence.Fields) evidence.Fields {
	shared := fields.With(nil)
	for name, value := range shared {
		knob, isKnob := strings.CutPrefix(name, evidence.KnobPrefix)
		_, notANumber := strconv.Atoi(value)
		if name == evidence.FieldPrograms {
			shared[name] = evidence.WithoutParts(value) // which would list all of a Python's packages
		} else if place.MatchString(value) || isKnob && knob == strings.ToUpper(knob) && notANumber != nil {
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
