// Package python has the engines that load safetensors: transformers, vllm and mlx. A shim hands their
// rows of logits to package kl, so their numbers are the same quantity as llama.cpp's.
//
// The shim writes rows to shared memory that has no name, because a pipe copies each row twice and a named file
// would outlive a kill.
//
// It finds vLLM's requests in a batch by their tokens, because vLLM reorders requests, and its own record of the
// order moves between versions.
//
// It runs transformers' decoder once, and then the whole model on pieces of that output. The model's own scale and
// soft cap then apply, and no KV cache is needed.
//
// To compare settings, transformers loads both configs and fills in their defaults. A key that the model's class
// does not know is a notice, unless it concerns RoPE, attention, scaling or experts. Both tokenizers then render
// and tokenise the same fixed conversations as for llama.cpp.
package python
