package model

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// Vocabulary says which bytes each token spells, whatever the format that it was read from.
type Vocabulary struct {
	Format Format
	// Digest is 64 hex digits. It is equal for two tokenizers of one format that cut every text alike.
	Digest string
	// Spellings is called only where the digests do not settle a question, since it takes time.
	// An id that is only padding spells nothing.
	Spellings func() []string
}

// NewVocabulary takes the pieces as tokenizers store them. A byte-level one writes each byte as a printable character.
func NewVocabulary(format Format, digest string, byteLevel bool, pieces func() []string) Vocabulary {
	return Vocabulary{format, digest, sync.OnceValue(func() []string {
		spellings := pieces()
		for id, piece := range spellings {
			spellings[id] = spell(id, piece, byteLevel)
		}
		return spellings
	})}
}

// Text spells tokens. Part of a character shows as U+FFFD.
func (v Vocabulary) Text(tokens ...int32) string {
	var text strings.Builder
	spellings := v.Spellings()
	for _, token := range tokens {
		if int(token) < len(spellings) {
			text.WriteString(spellings[token])
		}
	}
	return strings.ToValidUTF8(text.String(), "\ufffd")
}

// byteOf maps the characters of a byte-level vocabulary back to bytes, and any other below them to -1.
var byteOf = sync.OnceValue(func() []int16 {
	table := slices.Repeat([]int16{-1}, 256)
	for b := range int16(256) {
		if b > ' ' && b < 0x7f || b > 0xa0 && b != 0xad {
			table[b] = b
		} else {
			table = append(table, b)
		}
	}
	return table
})

func spell(id int, piece string, byteLevel bool) string {
	// llama.cpp's converter fills the rows past the tokenizer's end with such names.
	if strings.HasPrefix(piece, "[PAD") && piece == fmt.Sprintf("[PAD%d]", id) {
		return ""
	}
	piece = strings.ReplaceAll(piece, "▁", " ")
	if !byteLevel {
		var b byte
		if len(piece) == len("<0x00>") && piece[0] == '<' {
			if _, err := fmt.Sscanf(piece, "<0x%2X>", &b); err == nil {
				return string([]byte{b})
			}
		}
		return piece
	}
	table, text := byteOf(), make([]byte, 0, len(piece))
	for _, character := range piece {
		if int(character) < len(table) && table[character] >= 0 {
			text = append(text, byte(table[character]))
		} else {
			text = utf8.AppendRune(text, character)
		}
	}
	return string(text)
}

// Respelled describes the ids that both vocabularies have and spell differently. It is empty if there are none.
func Respelled(reference, candidate []string) string {
	first, count := 0, 0
	for id := range min(len(reference), len(candidate)) {
		if reference[id] != candidate[id] && reference[id] != "" && candidate[id] != "" {
			if count == 0 {
				first = id
			}
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("token %d is %.40q, and the reference's is %.40q; %d of its %d tokens differ",
		first, candidate[first], reference[first], count, len(candidate))
}
