"""Times stock vLLM, and prints a JSON object of seconds. Loading the model is left out.

Arguments: the text, the length of a window, how many windows to prefill, and then vLLM's own flags.
"""

import json
import pathlib
import sys
import time

import tokenizers
import vllm
from vllm.utils.argparse_utils import FlexibleArgumentParser

# The whole vocabulary is so slow that one short window has to do.
FULL_TOKENS = 64


def main() -> None:
    text, seq, count = pathlib.Path(sys.argv[1]).read_text(), int(sys.argv[2]), int(sys.argv[3])
    flags = vllm.EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(sys.argv[4:])
    llm = vllm.LLM.from_engine_args(vllm.EngineArgs.from_cli_args(flags))
    tokens = tokenizers.Tokenizer.from_file(f"{flags.model}/tokenizer.json").encode(text).ids

    def timed(windows: list[list[int]], prompt_logprobs: int | None) -> float:
        sampling = vllm.SamplingParams(max_tokens=1, temperature=0, detokenize=False, prompt_logprobs=prompt_logprobs)
        started = time.perf_counter()
        llm.generate([{"prompt_token_ids": window} for window in windows], sampling, use_tqdm=False)
        return time.perf_counter() - started

    timed([tokens[:48]], 0)  # census's check of its rows warms it up alike
    prefill = timed([tokens[i * seq :][: seq - 1] for i in range(count)], None)
    position = timed([tokens[:FULL_TOKENS]], -1) / (FULL_TOKENS - 1)
    print(json.dumps({"prefill": prefill, "position": position}))


if __name__ == "__main__":
    main()
