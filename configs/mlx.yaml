# Models that a running mlx_lm.server serves. It measures retrieval, context lengths, speed and the API.
# For perplexity and KL, use `engine: mlx`.
# Start mlx_lm.server, edit the names, then: census run all
engine: openai
url: http://127.0.0.1:8080
server:
  health: /health

reference: bf16 # the one you trust; the others are candidates
checkpoints: # each a repository on the Hub, or a folder as the server sees it
  bf16: {model: mlx-community/my-model-bf16}
  4bit: {model: /Users/me/models/my-model-4bit}

stages:
  niah: {depths: [2048]}
  probe: {lengths: [2048, 4096], required: [2048]}
  speed: {depths: [0]}
  # mlx_lm.server 0.32 names no owner for its models (9), and sees a stop string only as whole
  # tokens (15, 16, 19). Leave `bad_input` off, since an empty prompt stops it from generating.
  api: {accept: [9, 15, 16, 19]}

gates:
  hit_rate: {min: 0.75}
  probe.checks_failed: {max: 0}
