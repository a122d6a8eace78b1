package toy

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/evidence/store"
)

type object = map[string]any

// folderNames turns a GGUF's names for tensors into those of Transformers.
var folderNames = strings.NewReplacer(
	"token_embd", "model.embed_tokens", "output_norm", "model.norm", "output.", "lm_head.", "blk.", "model.layers.",
	"attn_norm", "input_layernorm", "ffn_norm", "post_attention_layernorm",
	"attn_q", "self_attn.q_proj", "attn_k", "self_attn.k_proj",
	"attn_v", "self_attn.v_proj", "attn_output", "self_attn.o_proj",
	"ffn_gate", "mlp.gate_proj", "ffn_up", "mlp.up_proj", "ffn_down", "mlp.down_proj",
)

// WriteFolder writes the table as Transformers saves a Llama. Its tokenizer puts no token before a text.
func (b *Bigram) WriteFolder(dir string) error {
	weights, err := b.safetensors()
	if err != nil {
		return err
	}
	err = store.WriteFile(filepath.Join(dir, "model.safetensors"), weights, store.Public)
	for name, value := range map[string]object{
		"config.json": {
			"model_type": "llama", "architectures": []string{"LlamaForCausalLM"}, "tie_word_embeddings": false,
			"hidden_size": b.shape.Width, "intermediate_size": b.shape.FeedForward, "num_hidden_layers": b.shape.Layers,
			"num_attention_heads": b.shape.Width / b.shape.HeadWidth, "vocab_size": b.options.vocabulary(),
			"rms_norm_eps": 1e-9, "max_position_embeddings": cmp.Or(b.options.Context, 8192), "eos_token_id": endToken,
		},
		"tokenizer_config.json": {
			"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": chatTemplate,
		},
		"tokenizer.json": b.tokenizerFile(),
	} {
		content, encodeErr := json.Marshal(value)
		err = errors.Join(err, encodeErr, store.WriteFile(filepath.Join(dir, name), content, store.Public))
	}
	return err
}

func (b *Bigram) safetensors() (_ []byte, err error) {
	table, data := object{}, []byte{}
	for i, tensor := range b.tensors {
		start, shape := len(data), slices.Clone(tensor.Shape)
		slices.Reverse(shape)
		if data, err = binary.Append(data, binary.LittleEndian, b.weights[i]); err != nil {
			return nil, err
		}
		table[folderNames.Replace(tensor.Name)] = object{
			"dtype": "F32", "shape": shape, "data_offsets": []int{start, len(data)},
		}
	}
	header, err := json.Marshal(table)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data), err
}

func (b *Bigram) tokenizerFile() object {
	pieces, types := b.options.pieces()
	vocabulary, special := object{}, []object{}
	for token, piece := range pieces {
		vocabulary[piece] = token
		if types[token] == controlType {
			special = append(special, object{
				"id": token, "content": piece, "special": true,
				"single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
			})
		}
	}
	bytes := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true}
	return object{
		"version": "1.0", "added_tokens": special, "pre_tokenizer": bytes, "decoder": bytes,
		"model": object{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
	}
}
