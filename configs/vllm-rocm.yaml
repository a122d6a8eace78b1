# Safetensors checkpoints under vLLM, on an AMD GPU through ROCm.
# Edit the paths, then: census run all
engine: vllm
# A tag is resolved to its digest once a run. Write image@sha256:... to pin it.
image: docker.io/vllm/vllm-openai-rocm:latest
gpu: rocm

# One set for every checkpoint: vLLM's long flags without the dashes, and VARIABLES.
knobs:
  gpu-memory-utilization: 0.85 # leaves room for rows of logits, which vLLM does not count

corpus: ~/eval/wikitext-2-raw-test.txt

reference: bf16 # the one you trust; the others are candidates
checkpoints: # each a folder with config.json, tokenizer.json and the weights
  bf16: {path: ~/models/my-model}
  awq: {path: ~/models/my-model-AWQ}

stages:
  ppl: {seq: 512}
  niah: {method: scored, depths: [4096, 16384], positions: [0.05, 0.5, 0.95]}
  speed: {depths: [0, 4096]}
  probe: {lengths: [4096, 32768], required: [4096]}
  api: {accept: []} # the numbers of failed checks that you can live with

# Loose enough to catch only a broken run. Tighten them once you have seen your own numbers.
gates:
  ref.ppl: {max: 50} # a broken driver breaks the reference too
  kl_mean: {max: 0.15}
  needle_nll: {max: 10} # nats per code; guessing one costs 13.7
  probe.checks_failed: {max: 0}
