# GGUF checkpoints under llama.cpp, on an AMD GPU through ROCm.
# Edit the paths, then: census run all
engine: llama.cpp
# A tag is resolved to its digest once a run. Write image@sha256:... to pin it.
image: ghcr.io/ggml-org/llama.cpp:full-rocm
gpu: rocm

# One set for every checkpoint: llama.cpp's long flags, without the dashes.
knobs:
  batch-size: 2048
  ubatch-size: 512

corpus: ~/eval/wikitext-2-raw-test.txt

reference: f16 # the one you trust; the others are candidates
checkpoints:
  f16: {path: ~/models/my-model-F16.gguf}
  q4: {path: ~/models/my-model-Q4_K_M.gguf}

stages:
  ppl: {seq: 512}
  niah: {method: scored, depths: [4096, 16384], positions: [0.05, 0.5, 0.95]}
  speed: {depths: [0, 4096]}

# Loose enough to catch only a broken run. Tighten them once you have seen your own numbers.
gates:
  ref.ppl: {max: 50} # a broken driver breaks the reference too
  kl_mean: {max: 0.15}
  needle_nll: {max: 10} # nats per code; guessing one costs 13.7
