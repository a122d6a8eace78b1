package safetensors

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"census/harness/evidence"
	"census/harness/model"
)

// maxTokens is the most that a dump can tell apart.
const maxTokens = 1 << 24

// tokenizer is as much of tokenizer.json as says what each id spells.
type tokenizer struct {
	AddedTokens []struct {
		ID      int
		Content string
	} `json:"added_tokens"`
	Decoder json.RawMessage
	// Model.Vocab maps pieces to ids, or for a unigram model lists pieces with their scores.
	Model struct{ Vocab json.RawMessage }
}

// ReadVocabulary reads a checkpoint's tokenizer.json.
func ReadVocabulary(files []model.File) (model.Vocabulary, error) {
	content, err := Part(files, TokenizerFile)
	if err != nil {
		return model.Vocabulary{}, err
	}
	if content == nil {
		return model.Vocabulary{}, errNoTokenizer
	}
	return parseVocabulary(content)
}

var errNoTokenizer = evidence.Problemf(evidence.CauseBadCheckpoint, "it has no %s", TokenizerFile).
	Then("copy that file from the base model, or write it with AutoTokenizer's save_pretrained")

func parseVocabulary(content []byte) (model.Vocabulary, error) {
	var t tokenizer
	if err := model.DecodeJSON(content, model.MaxTokenizerValues, &t); err != nil {
		return model.Vocabulary{}, unreadable(TokenizerFile, err)
	}
	pieces, err := t.pieces()
	if err != nil {
		return model.Vocabulary{}, unreadable(TokenizerFile, err)
	}
	digest, byteLevel := fmt.Sprintf("%x", sha256.Sum256(content)), bytes.Contains(t.Decoder, []byte(`"ByteLevel"`))
	return model.NewVocabulary(model.Safetensors, digest, byteLevel, func() []string { return pieces }), nil
}

func (t tokenizer) pieces() (pieces []string, err error) {
	put := func(id int, piece string) {
		if id < 0 || id >= maxTokens {
			err = fmt.Errorf("it gives a token the id %d", id)
			return
		}
		pieces = append(pieces, make([]string, max(0, id+1-len(pieces)))...)
		pieces[id] = piece
	}
	var ids map[string]int
	var scored [][1]string
	if json.Unmarshal(t.Model.Vocab, &ids) != nil && json.Unmarshal(t.Model.Vocab, &scored) != nil {
		return nil, errors.New("it has no vocabulary")
	}
	for piece, id := range ids {
		put(id, piece)
	}
	for id, entry := range scored {
		put(id, entry[0])
	}
	for _, added := range t.AddedTokens {
		put(added.ID, added.Content)
	}
	return pieces, err
}
