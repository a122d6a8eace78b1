// Package diff compares two checkpoints' settings, recipes and weights, without running either.
//
// Local files are read in full, once. A file on the Hub gets one Range request per tensor, and tokenizer.json is
// not compared when a folder is there. Without a ggml library, as with a static llama.cpp, only tensors in F32, F16
// and BF16 are compared.
//
// A fine-tune in which only the tensors that write to the residual stream moved is described as a likely
// abliteration. A fine-tune that is lighter than the quantisation's own error shows only if it also moved the
// norms, which stay in F32.
package diff
