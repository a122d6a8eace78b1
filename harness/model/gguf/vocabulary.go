package gguf

import "census/harness/model"

// NewVocabulary reads the tokenizer in a header.
func NewVocabulary(metadata Metadata) model.Vocabulary {
	kind, _ := metadata[keyTokenizer].Text()
	return model.NewVocabulary(model.GGUF, metadata.TokenizerDigest(), kind == "gpt2", func() []string {
		return metadata[KeyTokens].texts()
	})
}

func (v Value) texts() []string {
	texts := make([]string, 0, v.Len())
	for item := range v.Items() {
		text, _ := item.Text()
		texts = append(texts, text)
	}
	return texts
}
