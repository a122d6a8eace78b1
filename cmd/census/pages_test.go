package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
)

// page is one Markdown file of the manual.
type page struct {
	// name is the path from the top of the checkout.
	name, text string
	pieces     []piece
}

// piece is a fenced block.
type piece struct{ language, text string }

var fenced = regexp.MustCompile("(?ms)^ *```(\\S*)\n(.*?)^ *```")

// manual has the README before the pages under docs.
func manual(t *testing.T) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/guides/*.md", "results/*.md"} {
		paths, err := filepath.Glob(filepath.Join(testhost.Root(), pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			pages = append(pages, readPage(t, filepath.Join(filepath.Dir(pattern), filepath.Base(path))))
		}
	}
	return pages
}

func readPage(t testing.TB, name string) page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testhost.Root(), name))
	require.NoError(t, err)
	p := page{name: name, text: string(text)}
	for _, match := range fenced.FindAllStringSubmatch(p.text, -1) {
		p.pieces = append(p.pieces, piece{cmp.Or(match[1], "text"), match[2]})
	}
	return p
}

func (p page) blocks(language string) (texts []string) {
	for _, piece := range p.pieces {
		if piece.language == language {
			texts = append(texts, piece.text)
		}
	}
	return texts
}
