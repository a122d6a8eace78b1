package toy

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/evidence/store"
	"census/harness/model/safetensors"
)

// folderNames gives a tensor of a llama the name that transformers has for it.
var folderNames = strings.NewReplacer(
	"token_embd", "model.embed_tokens", "output_norm", "model.norm", "blk.", "model.layers.",
	"attn_norm", "input_layernorm", "ffn_norm", "post_attention_layernorm", "attn_output", "self_attn.o_proj",
	"attn_q", "self_attn.q_proj", "attn_k", "self_attn.k_proj", "attn_v", "self_attn.v_proj",
	"ffn_gate", "mlp.gate_proj", "ffn_up", "mlp.up_proj", "ffn_down", "mlp.down_proj", "output", "lm_head",
)

// WriteFolder writes a plain llama as safetensors, with the same predictions and settings as Write gives.
func (m *Model) WriteFolder(dir string) error {
	files := m.folderSettings()
	count, index := max(m.options.Shards, 1), map[string]string{}
	for shard := range count {
		name := "model.safetensors"
		if count > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", shard+1, count)
			files[safetensors.IndexFile] = map[string]any{"metadata": map[string]any{}, "weight_map": index}
		}
		var tensors []safetensors.Tensor
		var data [][]byte
		for i := shard * len(m.tensors) / count; i < (shard+1)*len(m.tensors)/count; i++ {
			tensor := safetensors.Tensor{
				Name:  folderNames.Replace(m.tensors[i].Name),
				DType: "F32",
				Shape: slices.Clone(m.tensors[i].Shape),
			}
			slices.Reverse(tensor.Shape)
			weights, _ := binary.Append(nil, binary.LittleEndian, m.halvesApart(i)) // floats always can be
			tensors, data, index[tensor.Name] = append(tensors, tensor), append(data, weights), name
		}
		content := safetensors.Encode(tensors, data)
		if err := store.WriteFile(filepath.Join(dir, name), content, store.Public); err != nil {
			return err
		}
	}
	for name, value := range files {
		content, err := json.MarshalIndent(value, "", " ")
		if err := cmp.Or(err, store.WriteFile(filepath.Join(dir, name), content, store.Public)); err != nil {
			return err
		}
	}
	return nil
}

// halvesApart reorders the rows of queries and keys.
// llama.cpp rotates neighbours, and transformers the two halves of a head.
func (m *Model) halvesApart(i int) []float32 {
	name, weights := m.tensors[i].Name, m.weights[i]
	if !strings.Contains(name, "attn_q.") && !strings.Contains(name, "attn_k.") {
		return weights
	}
	width, head := m.shape.Width, m.shape.HeadWidth
	moved := make([]float32, len(weights))
	for row := range len(weights) / width {
		within := row % head
		copy(moved[(row-within+within%2*head/2+within/2)*width:], weights[row*width:][:width])
	}
	return moved
}

func (m *Model) folderSettings() map[string]any {
	type object = map[string]any
	metadata := m.Metadata()
	setting := func(key string) any { return metadata.Arch(key).Any() }
	ids, added := object{}, []object{}
	pieces, types := m.options.pieces()
	for token, piece := range pieces {
		ids[piece] = token
		if types[token] == controlType {
			added = append(added, object{
				"id":          token,
				"content":     piece,
				"special":     true,
				"single_word": false,
				"lstrip":      false,
				"rstrip":      false,
				"normalized":  false,
			})
		}
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}
	tokenizer := object{
		"version": "1.0", "added_tokens": added, "pre_tokenizer": byteLevel, "decoder": byteLevel,
		"model": object{"type": "BPE", "vocab": ids, "merges": []string{}},
	}
	if !m.options.NoBOS {
		template := []object{
			{"SpecialToken": object{"id": "<s>", "type_id": 0}},
			{"Sequence": object{"id": "A", "type_id": 0}},
		}
		tokenizer["post_processor"] = object{
			"type": "TemplateProcessing", "single": template, "pair": template,
			"special_tokens": object{"<s>": object{"id": "<s>", "ids": []int{bosToken}, "tokens": []string{"<s>"}}},
		}
	}
	return object{
		safetensors.TokenizerFile: tokenizer,
		"tokenizer_config.json": object{
			"tokenizer_class": "PreTrainedTokenizerFast",
			"bos_token":       "<s>",
			"eos_token":       "<|im_end|>",
			"chat_template":   chatTemplate,
		},
		safetensors.ConfigFile: object{
			"architectures": []string{
				"LlamaForCausalLM",
			},
			"model_type":              "llama",
			"dtype":                   "float32",
			"tie_word_embeddings":     false,
			"hidden_size":             m.shape.Width,
			"intermediate_size":       m.shape.FeedForward,
			"num_hidden_layers":       m.shape.Layers,
			"num_attention_heads":     setting("attention.head_count"),
			"num_key_value_heads":     setting("attention.head_count_kv"),
			"max_position_embeddings": setting("context_length"),
			"vocab_size":              m.options.vocabulary(),
			"rms_norm_eps":            setting("attention.layer_norm_rms_epsilon"),
			"rope_theta":              setting("rope.freq_base"),
			"bos_token_id":            bosToken,
			"eos_token_id":            endToken,
		},
	}
}
