"""Saves a tiny model with random weights of each architecture, beside the tokenizer of the folder that is given."""

import shutil
import sys

import torch
import transformers as t

text = {
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.5,
}
vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
torch.manual_seed(0)
for name, model in {
    "soft cap": t.Gemma2ForCausalLM(t.Gemma2Config(final_logit_softcapping=2.0, sliding_window=8, **text)),
    "experts": t.Llama4ForCausalLM(t.Llama4TextConfig(num_local_experts=2, intermediate_size_mlp=32, **text)),
    "recurrent": t.MambaForCausalLM(t.MambaConfig(vocab_size=256, hidden_size=32, num_hidden_layers=2)),
    "multimodal": t.Mistral3ForConditionalGeneration(
        t.Mistral3Config(text_config={"model_type": "mistral", **text}, vision_config=vision, image_token_index=250)
    ),
}.items():
    model.save_pretrained(name)
    for part in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(f"{sys.argv[1]}/{part}", name)
