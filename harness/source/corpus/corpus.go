// Package corpus reads a text the same way whichever editor saved it, and says what it did to it.
package corpus

import (
	"bytes"
	"os"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"census/harness/evidence"
	"census/harness/evidence/store"
)

// MaxBytes is the largest corpus. Wikitext-2's test split is a two-hundredth of it.
const MaxBytes = 256 << 20

// Text is a corpus as it is scored.
type Text struct {
	// Content is UTF-8 with LF line ends and no byte-order mark.
	Content []byte
	// Digest is of Content, so two savings of one text share their results. FileDigest is of the file.
	Digest, FileDigest evidence.Digest
	// Notes say how Content differs from the file. They belong in evidence.Scoring.Text.
	Notes evidence.Fields
}

// Read reads a corpus.
func Read(path string) (Text, error) {
	raw, err := readBounded(path)
	if err != nil {
		return Text{}, err
	}
	decoded, _, err := transform.Bytes(newDecoder(), raw)
	if err != nil {
		return Text{}, err
	}
	if line, bad := firstBadLine(decoded); bad {
		return Text{}, evidence.Problemf(evidence.CauseBadInput,
			"%s is not UTF-8 text, from line %d, which has a NUL or an invalid byte", path, line).
			Then("save it as UTF-8, for example with iconv, or unpack it if it is an archive")
	}
	if !utf8.Valid(raw) && bytes.ContainsRune(decoded, utf8.RuneError) { // which the decoder puts for what it cannot read
		return Text{}, evidence.Problemf(evidence.CauseBadInput, "%s is UTF-16 with a damaged character", path).
			Then("save it as UTF-8 from its source")
	}
	if len(bytes.TrimSpace(decoded)) == 0 {
		return Text{}, evidence.Problemf(evidence.CauseBadInput, "%s is empty", path).Then("name a text to score")
	}
	text := Text{Content: bytes.ReplaceAll(decoded, []byte("\r\n"), []byte("\n")), FileDigest: store.DigestOf(raw)}
	text.Digest = store.DigestOf(text.Content)
	text.Notes = evidence.Fields{"bytes": strconv.Itoa(len(text.Content)), "file_sha256": string(text.FileDigest)}
	if !bytes.Equal(raw, decoded) {
		text.Notes["byte_order_mark"] = "dropped"
	}
	if converted := len(decoded) - len(text.Content); converted > 0 {
		text.Notes["crlf_read_as_lf"] = strconv.Itoa(converted)
	}
	return text, nil
}

// newDecoder drops a byte-order mark, and turns UTF-16 that has one into UTF-8.
func newDecoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

func readBounded(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, evidence.Problemf(evidence.CauseBadInput, "%s is not a file", path).Then("name a text file")
	case info.Size() > MaxBytes:
		return nil, evidence.Problemf(evidence.CauseBadInput, "%s is over the limit of %d MiB for a corpus",
			path, MaxBytes>>20).
			Then("cut it down; 1 MB is usually plenty")
	}
	return os.ReadFile(path)
}

func firstBadLine(text []byte) (number int, bad bool) {
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return number, true
		}
	}
	return 0, false
}
