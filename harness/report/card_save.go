package report

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"census/harness/evidence/store"
)

const (
	cardName  = "README.md"
	cardStart = "<!-- census card: start -->"
	cardEnd   = "<!-- census card: end -->"
)

var ownPart = regexp.MustCompile(`(?ms)^` + cardStart + `\r?$.*?^` + cardEnd + `\r?$`)

// ErrForeignCard is for a README.md in which census has no part of its own.
var ErrForeignCard = errors.New("was not written by census")

// Save writes the card into a folder, and returns the paths. Of an existing README.md it replaces only
// the part between its two markers, so that the publisher's metadata and text around them stay.
func (card *Card) Save(dir string) (paths []string, err error) {
	path := filepath.Join(dir, cardName)
	existing, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		existing = []byte(cardStart + "\n" + cardEnd + "\n")
	} else if err != nil {
		return nil, err
	}
	at := ownPart.FindIndex(existing)
	if at == nil {
		return nil, fmt.Errorf(
			"%s %w; name another folder with -o, or put these two lines where the card should go:\n%s\n%s",
			path, ErrForeignCard, cardStart, cardEnd)
	}
	// The charts come first, so that the card never links one that is missing.
	for _, name := range slices.Sorted(maps.Keys(card.Charts)) {
		paths = append(paths, filepath.Join(dir, name))
		if err := store.WriteFile(filepath.Join(dir, name), card.Charts[name], store.Public); err != nil {
			return nil, err
		}
	}
	part := cardStart + "\n\n" + card.Markdown + "\n" + cardEnd
	content := slices.Concat(existing[:at[0]], []byte(part), existing[at[1]:])
	return append(paths, path), store.WriteFile(path, content, store.Public)
}
