# .hgn and GGUF checkpoints under halogen-flash-server, on AMD Strix Halo.
# Edit the paths, then: census run all
engine: halogen
# 0.16.2. The arithmetic moves between releases, so results are compared only within one digest.
image: ghcr.io/peonist-ai/halogen-flash-server@sha256:0c61bf84ac22308a53f5d1ca6b86806702d7039e5ebc51cae4c66621b92fe04a
gpu: rocm

# One set for every checkpoint: the image's environment variables.
knobs:
  HALOGEN_HOST_RESERVE_GIB: 20
  HALOGEN_WEIGHTS_LOCK: 1
  # These appear to reach only the server, and so only the probe and api stages.
  HALOGEN_MODEL_ID: frank-dragoon
  HALOGEN_CTX: 262144
  HALOGEN_KV_POOL_POSITIONS: 524288
  HALOGEN_KV_SLOTS: 2
  HALOGEN_SPEC_ADAPT: 0
  HALOGEN_MAX_TOK: 8192

corpus: ~/eval/wikitext-2-raw-test.txt

reference: swift15 # the one you trust; the others are candidates
# ngram_table and tokenizer default to qwen38-flash-next-ngram.hgn and tokenizer/ beside each file.
checkpoints:
  swift15: {path: ~/models/halogen-flashnext-v2/qwen38-flash-next-v2-swift15-abliterated.hgn}
  abliterated: {path: ~/models/halogen-v2-abliterated/qwen38-flash-next-v2-abliterated.hgn}

stages:
  ppl: {seq: 262144, chunk: 1024, worst: 5}
  niah: {depths: [4096, 32768], positions: [0.05, 0.5, 0.95]}
  speed: {depths: [0, 4096]}

# Published checkpoints score a perplexity of about 3.8 on this corpus, and a KL of 0.04 to 0.14.
gates:
  ref.ppl: {max: 5} # a broken driver breaks the reference too
  kl_mean: {max: 0.15}
  hit_rate: {min: 0.9}

# Only one model fits at a time. census can stop your server for the run, and start it again:
# stop_units: [halogen.service]
