# The model of a running llama-server. It measures retrieval, context lengths, speed and the API.
# For perplexity and KL, or to compare files, run: census check REFERENCE CANDIDATE
# Edit the name, then: census run all
engine: openai
url: http://127.0.0.1:8080
server:
  health: /health

checkpoints: # as the server lists it at /v1/models
  served: {model: my-model}

stages:
  niah: {depths: [2048]}
  probe: {lengths: [2048, 4096], required: [2048]}
  speed: {depths: [0]}
  # Build 9222 ignores a `stop` that is not a list (15). It fails the others on bad input,
  # which it gets only under `bad_input: true`.
  api: {accept: [6, 15, 23, 26, 27]}

gates:
  hit_rate: {min: 0.75}
  probe.checks_failed: {max: 0}
