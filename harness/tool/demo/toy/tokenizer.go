package toy

import (
	"cmp"
	"fmt"

	"census/harness/model/gguf"
)

// A token's number is its byte. UTF-8 never uses the highest bytes, which frees their numbers for other tokens.
const (
	byteTokens = 256

	// RareToken is the word that BigramOptions.RareMass goes to. No text is cut into it.
	RareToken  = 0xfa
	replyToken = 0xfb
	askToken   = 0xfc // ends a chat prompt
	bosToken   = 0xfd
	startToken = 0xfe
	endToken   = 0xff
)

// Reply is a bigram model's answer in every chat, after which it stops.
const Reply = "I only know pairs of letters."

const chatTemplate = `{% for message in messages %}` +
	`{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<|ask|>' }}{% endif %}`

// token is the number of a byte's token.
func (o Options) token(b byte) int {
	switch {
	case o.OtherTokenizer && b == 'e':
		return 't'
	case o.OtherTokenizer && b == 't':
		return 'e'
	}
	return int(b)
}

// tokenize is what llama-perplexity makes of a file, which loses one final line end.
func (o Options) tokenize(text string) []int {
	tokens := make([]int, 0, len(text)+1)
	if !o.NoBOS {
		tokens = append(tokens, bosToken)
	}
	for i := range len(text) {
		if i < len(text)-1 || text[i] != '\n' {
			tokens = append(tokens, o.token(text[i]))
		}
	}
	return tokens
}

// The types of a token, as a GGUF numbers them.
const normalType, controlType = 1, 3

// pieces spells each token, and gives its type.
func (o Options) pieces() (pieces []string, types []int32) {
	pieces, types = make([]string, o.vocabulary()), make([]int32, o.vocabulary())
	for token := range pieces {
		types[token] = normalType
		if token < byteTokens {
			pieces[token] = spell(string([]byte{byte(o.token(byte(token)))}))
		} else {
			pieces[token] = spell(fmt.Sprintf(" w%d", token))
		}
	}
	pieces[RareToken], pieces[replyToken] = spell(" rare"), spell(cmp.Or(o.Answer, Reply))
	for token, piece := range map[int]string{
		askToken: "<|ask|>", bosToken: "<s>", startToken: "<|im_start|>", endToken: "<|im_end|>",
	} {
		pieces[token], types[token] = piece, controlType
	}
	return pieces, types
}

func (o Options) tokenizer() map[string]any {
	pieces, types := o.pieces()
	return map[string]any{
		"tokenizer.ggml.model":      "gpt2",
		"tokenizer.ggml.pre":        "smollm",
		gguf.KeyTokens:              pieces,
		"tokenizer.ggml.token_type": types,
		// One is required, and this never applies.
		"tokenizer.ggml.merges":        []string{spell("\xf8") + " " + spell("\xf9")},
		"tokenizer.ggml.bos_token_id":  uint32(bosToken),
		"tokenizer.ggml.eos_token_id":  uint32(endToken),
		"tokenizer.ggml.add_bos_token": !o.NoBOS,
		gguf.KeyChatTemplate:           chatTemplate,
	}
}

// spell writes bytes as GPT-2's vocabularies do: those that Latin-1 cannot show take, in order, the
// letters from U+0100.
func spell(text string) string {
	letters := make([]rune, len(text))
	for i := range letters {
		switch b := rune(text[i]); {
		case b <= ' ':
			letters[i] = 0x100 + b
		case b >= 0x7f && b <= 0xa0:
			letters[i] = 0x121 + b - 0x7f
		case b == 0xad:
			letters[i] = 0x143
		default:
			letters[i] = b
		}
	}
	return string(letters)
}
