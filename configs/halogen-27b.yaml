# Checkpoints of Qwen3.8-27B under halogen-flash-server, on AMD Strix Halo.
# Edit the paths, then: census run all
engine: halogen
# The first release that loads this model. A tag is resolved to its digest once a run.
image: ghcr.io/peonist-ai/halogen-flash-server:0.21.0
gpu: rocm

corpus: ~/eval/wikitext-2-raw-test.txt

reference: ht4 # the one you trust; the others are candidates
# tokenizer defaults to tokenizer/ beside each file.
checkpoints:
  ht4: {path: ~/halogen-models/qwen38-27b-ht4.hgn}
  mine: {path: ~/halogen-models/qwen38-27b-mine.hgn}

stages:
  ppl: {seq: 262144, chunk: 1024, worst: 5}
  niah: {depths: [4096, 32768], positions: [0.05, 0.5, 0.95]}
  speed: {depths: [0, 4096]}

gates:
  kl_mean: {max: 0.15}
  hit_rate: {min: 0.9}
