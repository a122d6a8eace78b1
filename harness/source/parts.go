package source

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"census/harness/display"
)

// partPattern matches a piece of a GGUF file that was cut by bytes to fit the Hub's limit. No engine loads such pieces.
var partPattern = regexp.MustCompile(`(?i)^(.*\.gguf)(?:\.part\d+of\d+|-split-[a-z])$`)

// partGlob, after a pattern, matches the pieces of the files that the pattern would match.
const partGlob = "{.part*of*,-split-?}"

// wholeOf is the file that a piece belongs to, or "" for any other name.
func wholeOf(name string) string {
	if parts := partPattern.FindStringSubmatch(name); parts != nil {
		return parts[1]
	}
	return ""
}

// joinAdvice has a line for each file that the names hold only in pieces.
func joinAdvice(names []string) (lines []string) {
	pieces := map[string][]string{}
	var wholes []string
	for _, name := range slices.Compact(slices.SortedFunc(slices.Values(names), byLengthThenName)) {
		whole := wholeOf(name)
		if whole == "" || slices.Contains(names, whole) {
			continue
		}
		if pieces[whole] == nil {
			wholes = append(wholes, whole)
		}
		pieces[whole] = append(pieces[whole], path.Base(name))
	}
	for _, whole := range wholes {
		lines = append(lines,
			fmt.Sprintf("%s is in pieces, which no engine loads; join them in their folder with: %s > %s",
				whole, display.Shell(append([]string{"cat"}, pieces[whole]...)...), display.Shell(path.Base(whole))))
	}
	return lines
}

// byLengthThenName puts part10of12 after part9of12, which a shell's glob would not.
func byLengthThenName(a, b string) int {
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(a, b)
}
