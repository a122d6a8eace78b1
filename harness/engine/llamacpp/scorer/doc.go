// Package scorer has llama.cpp's two sources of rows for package kl: the libllama of the image
// that census is mounted into, and llama-perplexity's logits file.
//
// The built-in scorer decodes one physical batch at a time, which is the smaller of batch-size and ubatch-size, and
// asks for logits only where they are scored. Memory for logits thus grows with the batch and the vocabulary, and
// not with the context. On a GPU, one batch is reduced while the next decodes. On a CPU the two would compete for
// the same cores, so they take turns. Several GPUs that share a model work in turn, and not as a pipeline.
//
// In a build without llama_decode it calls llama_process, which is tested only against a stand-in.
//
// With llama-perplexity, the perplexity is the tool's own. A true token that the tool clipped loses some NLL, so
// the difference from the tool's total is spread equally over those tokens.
package scorer
