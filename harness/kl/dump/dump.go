// Package dump reads and writes what a reference leaves for its candidates: the tokens,
// and for each scored position a record of fixed size, so that any can be reached directly.
// docs/llama.cpp.md has the layout.
package dump

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"census/harness/evidence"
)

// MaxVocabulary is what a record's three-byte token can tell apart.
const MaxVocabulary = 1 << 24

const (
	magic = "census dump 2\n\x00\x00"
	// magicWithoutSpellings starts format 1, which is still read.
	magicWithoutSpellings = "census dump 1\n\x00\x00"
	// maxSpellingBytes is ten times what the largest vocabularies take.
	maxSpellingBytes = 64 << 20
	// scoredBit is set in a stored token that is scored.
	scoredBit = 1 << 31
)

// Sequence is a window or a conversation.
type Sequence struct {
	Tokens []int32
	// Scored marks the tokens that are predicted from those before. The first never is.
	Scored []bool
}

// Index is everything but the records.
type Index struct {
	// Tokenizer is the digest of the reference's tokenizer, in hex.
	Tokenizer string
	// Format is that of the reference's files, and Spellings are the bytes of each of its tokens. Format 1 has neither.
	Format    string
	Spellings []string
	// Vocabulary is the length of a row.
	Vocabulary int
	// CorpusTokens counts the corpus, of which Sequences may be a part.
	CorpusTokens int
	Sequences    []Sequence
}

type header struct {
	Magic                               [len(magic)]byte
	Tokenizer                           [64]byte
	Vocabulary, CorpusTokens, Sequences uint32
}

// File is an open dump. Its records may be read or written from several goroutines.
type File struct {
	Index
	file *os.File
	// records is where the first record starts.
	records int64
}

// Create starts a dump, which is whole once every scored position has been written.
func Create(path string, index Index) (*File, error) {
	h := header{
		Vocabulary: uint32(index.Vocabulary), CorpusTokens: uint32(index.CorpusTokens),
		Sequences: uint32(len(index.Sequences)),
	}
	copy(h.Magic[:], magic)
	copy(h.Tokenizer[:], index.Tokenizer)
	data, err := binary.Append(nil, binary.LittleEndian, h)
	if err != nil {
		return nil, err
	}
	data = appendTexts(data, append([]string{index.Format}, index.Spellings...))
	for _, sequence := range index.Sequences {
		data = binary.LittleEndian.AppendUint32(data, uint32(len(sequence.Tokens)))
		for i, token := range sequence.Tokens {
			word := uint32(token)
			if sequence.Scored[i] {
				word |= scoredBit
			}
			data = binary.LittleEndian.AppendUint32(data, word)
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := file.Write(data); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{index, file, int64(len(data))}, nil
}

// Open accepts a dump only at its exact size.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.readIndex(); err != nil {
		_ = file.Close()
		return nil, damaged(err)
	}
	return f, nil
}

func damaged(err error) error {
	return evidence.Problemf(evidence.CauseBadInput, "the reference dump is damaged: %v", err).
		Then("make it again with `census run ref --fresh`")
}

func (f *File) readIndex() error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	var h header
	reader := bufio.NewReader(f.file)
	err = binary.Read(reader, binary.LittleEndian, &h)
	start := string(h.Magic[:])
	if err != nil || start != magic && start != magicWithoutSpellings {
		return errors.New("it does not start as a dump does")
	}
	f.Index = Index{Tokenizer: string(h.Tokenizer[:]), Vocabulary: int(h.Vocabulary), CorpusTokens: int(h.CorpusTokens)}
	f.records = int64(binary.Size(h))
	if start == magic {
		texts, size, err := readTexts(reader)
		if err != nil {
			return err
		}
		f.Format, f.Spellings, f.records = texts[0], texts[1:], f.records+size
	}
	var positions int64
	for range h.Sequences {
		var length uint32
		if err := binary.Read(reader, binary.LittleEndian, &length); err != nil {
			return err
		}
		f.records += 4 + 4*int64(length)
		if f.records > info.Size() {
			return io.ErrUnexpectedEOF
		}
		words := make([]uint32, length)
		if err := binary.Read(reader, binary.LittleEndian, words); err != nil {
			return err
		}
		sequence := Sequence{make([]int32, length), make([]bool, length)}
		for i, word := range words {
			sequence.Tokens[i], sequence.Scored[i] = int32(word&^scoredBit), word&scoredBit != 0
			if word&^scoredBit >= min(h.Vocabulary, MaxVocabulary) || sequence.Scored[0] {
				return errors.New("it holds a token that cannot be")
			}
			positions += int64(word / scoredBit)
		}
		f.Sequences = append(f.Sequences, sequence)
	}
	if want := f.records + positions*RecordBytes; positions == 0 || info.Size() != want {
		return fmt.Errorf("it has %d bytes where %d positions need %d", info.Size(), positions, want)
	}
	return nil
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

// appendTexts writes the count of bytes that follow, and then each text after its length as a varint.
func appendTexts(data []byte, texts []string) []byte {
	var block []byte
	for _, text := range texts {
		block = append(binary.AppendUvarint(block, uint64(len(text))), text...)
	}
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(block))), block...)
}

// readTexts returns at least one text, and the bytes that it has read.
func readTexts(reader io.Reader) (texts []string, size int64, _ error) {
	errSpellings := errors.New("its vocabulary cannot be read")
	var blockBytes uint32
	if err := binary.Read(reader, binary.LittleEndian, &blockBytes); err != nil || blockBytes == 0 ||
		blockBytes > maxSpellingBytes {
		return nil, 0, errSpellings
	}
	block, err := io.ReadAll(io.LimitReader(reader, int64(blockBytes)))
	if err != nil || len(block) < int(blockBytes) {
		return nil, 0, errSpellings
	}
	for len(block) > 0 {
		length, used := binary.Uvarint(block)
		if used <= 0 || length > uint64(len(block)-used) || len(texts) > MaxVocabulary {
			return nil, 0, errSpellings
		}
		texts, block = append(texts, string(block[used:][:length])), block[used+int(length):]
	}
	return texts, 4 + int64(blockBytes), nil
}
