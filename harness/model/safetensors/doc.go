// Package safetensors reads, checks and compares checkpoints that are a folder with a config.json and
// safetensors files, as transformers, vLLM and MLX load them.
//
// A checkpoint's weights are those that its engine would load. vLLM loads the files that
// model.safetensors.index.json names, transformers loads model.safetensors or else those, and MLX loads every
// model*.safetensors. The JSON, template and tokenizer files beside them are hashed too. Packed integers count as
// weights, and their zero points may be zero.
//
// Between a folder and a GGUF, these settings are compared where both have them: the context, the number of heads,
// the norm's epsilon, the sliding window, the experts used, soft caps, RoPE's base and scaling, the vocabulary, the
// BOS flag, and whether the GGUF's end token is among the folder's.
package safetensors
