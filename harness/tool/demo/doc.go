// Package demo prepares a small real census: podman, an image, a model with two
// quantisations of it, a corpus and a config. Running that config is left to the caller.
//
// The model is fetched at a fixed commit. The image is built from conda-forge's llama.cpp where there is
// micromamba, and is otherwise llama.cpp's official one. The demo never overwrites an edited config or its corpus,
// and refuses a folder that holds any other census.yaml.
//
// If the model is not cached and the Hub cannot be reached, or HF_HUB_OFFLINE is set, the demo measures a toy. That
// is a table of which byte follows which in the corpus, written as a GGUF. Its perplexity can be worked out from
// the table, and the demo prints that figure beside the measured one.
package demo
