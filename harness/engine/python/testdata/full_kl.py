"""Prints the mean KL over the whole vocabulary, and the reference's perplexity, with no part of census.

Arguments: the reference, a folder to write its 5-bit copy to, the text, and the length of a window.
"""

import pathlib
import shutil
import sys

import tokenizers
import torch
import transformers

source, copy, text, seq = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3]).read_text(), int(sys.argv[4])
tokens = tokenizers.Tokenizer.from_file(f"{source}/tokenizer.json").encode(text).ids
windows = torch.tensor(tokens[: len(tokens) // seq * seq]).view(-1, seq)
model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)


def predict():
    return model(windows).logits[:, seq // 2 : -1].double().log_softmax(-1)


with torch.no_grad():
    reference = predict()
    for name, weight in model.named_parameters():
        if "proj" in name:
            groups = weight.view(-1, 32)
            step = groups.abs().amax(1, keepdim=True) / 15
            groups.copy_((groups / step).round() * step)
    print((reference.exp() * (reference - predict())).sum(-1).mean().item())
    print(reference.gather(-1, windows[:, seq // 2 + 1 :, None]).mean().neg().exp().item())
model.save_pretrained(copy)
for name in ("tokenizer.json", "tokenizer_config.json"):
    shutil.copy(f"{source}/{name}", copy)
