// Package verdict guesses from a GGUF header whether a model works at a context length and
// quantisation. It is a weak heuristic that reads no weight, so nothing may depend on its answer.
//
// The formulas and constants are those of TAF Agent by Carles Marín (github.com/karlesmarin/tafagent,
// Apache-2.0). Where that fills a gap with a default, this package says that the header is incomplete.
//
// A quantisation's penalty is larger for small heads, shared KV heads and a small model. There is none for IQ, TQ,
// MXFP4 and Q2_K_S. The original's author lists instruction tuning and sliding windows among the cases where the
// formula fails.
//
// This package departs from the original where that would mislead. It assumes no RoPE base, takes no unknown type
// for lossless, applies RoPE scaling, notices a length beyond the context, reads per-layer head counts, and counts
// parameters from the tensors of all shards. It drops the horizon, which always equals the context length.
package verdict
