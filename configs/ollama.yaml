# Models that a running Ollama serves. It measures retrieval, context lengths, speed and the API.
# For perplexity and KL, run: census check ollama://NAME ollama://OTHER
# Edit the names, then: census run all
engine: openai
url: http://127.0.0.1:11434

reference: fp16 # the one you trust; the others are candidates
checkpoints: # each as `ollama list` shows it
  fp16: {model: "my-model:fp16"}
  q4: {model: "my-model:q4_K_M"}

stages:
  # Ollama often serves only 4,096 tokens. For more, start it with OLLAMA_CONTEXT_LENGTH.
  niah: {depths: [2048]}
  probe: {lengths: [2048, 4096], required: [2048]}
  speed: {depths: [0]}
  # Ollama 0.24 may take the later of two stop strings (16). It fails the others on bad input,
  # which it gets only under `bad_input: true`.
  api: {accept: [6, 16, 23, 26]}

gates:
  hit_rate: {min: 0.75}
  probe.checks_failed: {max: 0}
