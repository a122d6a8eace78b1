"""Hands what a Python engine computes to census. It holds no arithmetic and no policy.

census sends one JSON request a line over a unix socket, and each gets one JSON reply. Rows of
logits go through shared memory, and are announced over a second connection to the same socket.
"""

import dataclasses
import importlib.metadata
import importlib.util
import json
import math
import mmap
import os
import pathlib
import socket
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypedDict

Json = dict[str, Any]

# The head is applied to this many rows at a time, so that memory for logits does not grow with the context.
HEAD_ROWS = 128


class Sequence(TypedDict):
    """Tokens, the offsets whose rows are wanted, and census's number for the first of those rows."""

    tokens: list[int]
    offsets: list[int]
    first: int


class InternalsMoved(Exception):
    """The engine no longer has what the shim hooks into."""


def connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["CENSUS_SOCKET"])
    return connection


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class Rows:
    """Fills the slots of census's shared memory in turn. census answers each frame with one byte."""

    def __init__(self) -> None:
        self.connection = connect()
        count, descriptors, _, _ = socket.recv_fds(self.connection, 1, 1)
        self.memory = memoryview(mmap.mmap(descriptors[0], 0))
        self.slots = count[0]
        self.slot_bytes = len(self.memory) // self.slots
        self.sent = self.answered = 0

    def wait(self, unanswered: int = 0) -> None:
        while self.sent - self.answered > unanswered:
            if not self.connection.recv(1):
                raise ConnectionError("census has gone")
            self.answered += 1

    def send(self, ids: list[int], width: int, value_bytes: int, fill: Callable[[slice, memoryview], Any]) -> None:
        """fill copies some of the rows, as bfloat16 or float32, into the memory that it is given."""
        for part in slices(len(ids), max(1, self.slot_bytes // (width * value_bytes))):
            self.wait(self.slots - 1)
            start = self.sent % self.slots * self.slot_bytes
            fill(part, self.memory[start : start + len(ids[part]) * width * value_bytes])
            frame = {"rows": ids[part], "width": width, "value_bytes": value_bytes}
            self.connection.sendall(json.dumps(frame).encode() + b"\n")
            self.sent += 1

    def send_tensor(self, ids: list[int], logits: Any) -> None:
        import torch

        kind = torch.bfloat16 if logits.dtype == torch.bfloat16 else torch.float32
        width = logits.shape[1]

        def fill(part: slice, memory: memoryview) -> None:
            torch.frombuffer(memory, dtype=kind).view(-1, width).copy_(logits[part])

        self.send(ids, width, kind.itemsize, fill)


def wanted_rows(sequence: Sequence, start: int, end: int) -> list[tuple[int, int]]:
    """Gives census's number and the offset of each wanted row in a stretch of a sequence."""
    numbered = enumerate(sequence["offsets"], sequence["first"])
    return [(number, offset) for number, offset in numbered if start <= offset < end]


def padded(sequences: list[Sequence]) -> list[list[int]]:
    """Pads on the right, where a causal model does not look."""
    length = max(len(s["tokens"]) for s in sequences)
    return [s["tokens"] + s["tokens"][-1:] * (length - len(s["tokens"])) for s in sequences]


class Engine(Protocol):
    def effective(self) -> Json:
        """Says what the engine chose, such as its device and precision."""

    def score(self, sequences: list[Sequence], own: bool) -> list[list[float]]:
        """Sends every wanted row. With own, it returns the engine's NLL of each token after the first."""


class Transformers:
    def __init__(self, path: str, job: Json) -> None:
        import transformers

        options = {"dtype": "auto", **job["options"]}
        if job["device"] != "cpu" and importlib.util.find_spec("accelerate"):
            options.setdefault("device_map", "auto")
        kind = type(transformers.AutoConfig.from_pretrained(path, trust_remote_code=options["trust_remote_code"]))
        loader = transformers.AutoModelForCausalLM
        if kind not in loader._model_mapping and kind in transformers.AutoModelForImageTextToText._model_mapping:
            loader = transformers.AutoModelForImageTextToText
        self.model, self.loading = loader.from_pretrained(
            path, use_safetensors=True, output_loading_info=True, **options
        )
        if "device_map" not in options:
            self.model.to(job["device"])
        self.decoder = self.model.get_decoder()
        if self.decoder.get_output_embeddings() is not None:  # some give the whole language model, with its head
            self.decoder = self.decoder.model
        self.rows = Rows()

    def effective(self) -> Json:
        return {
            "devices": ", ".join(sorted({weight.device.type for weight in self.model.parameters()})),
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "attention": self.model.config._attn_implementation,
            "missing_tensors": ", ".join(sorted(self.loading["missing_keys"])[:4]),
        }

    def forward(self, tokens: Any, body: Callable[..., Any]) -> Any:
        """Runs the model with another body. Its own head then applies any scale or soft cap."""
        real, self.decoder.forward = self.decoder.forward, body
        try:
            return self.model(input_ids=tokens, use_cache=False).logits
        finally:
            self.decoder.forward = real

    def score(self, sequences: list[Sequence], own: bool) -> list[list[float]]:
        import torch

        tokens = torch.tensor(padded(sequences), device=self.model.device)
        real = self.decoder.forward
        outputs: list[Any] = []

        def with_hidden(hidden: Any) -> Any:
            return dataclasses.replace(outputs[0], last_hidden_state=hidden)

        def record(*args: Any, **kwargs: Any) -> Any:
            outputs.append(real(*args, **kwargs))
            return with_hidden(outputs[0].last_hidden_state[:1, :1])

        with torch.inference_mode():
            self.forward(tokens, record)
            if len(outputs) != 1:
                raise InternalsMoved("the model did not call its decoder once")
            wanted = [(n, i, at) for i, s in enumerate(sequences) for n, at in wanted_rows(s, 0, tokens.shape[1])]
            for part in slices(len(wanted), HEAD_ROWS):
                ids, lanes, offsets = map(list, zip(*wanted[part], strict=True))
                output = with_hidden(outputs[0].last_hidden_state[lanes, offsets][None])
                self.rows.send_tensor(ids, self.forward(tokens[:1, :1], lambda *_, o=output, **__: o)[0])
            self.rows.wait()
            if not own:
                return []
            logits = self.model(input_ids=tokens, use_cache=False).logits[:, :-1].float().transpose(1, 2)
            losses = torch.nn.functional.cross_entropy(logits, tokens[:, 1:].to(logits.device), reduction="none")
            return list(losses.tolist())


class Mlx:
    def __init__(self, path: str, job: Json) -> None:
        import mlx.core as mx
        from mlx_lm.utils import load_model

        mx.set_default_device(mx.cpu if job["device"] == "cpu" else mx.gpu)
        options = dict(job["options"])
        dtype = options.pop("dtype", "auto")
        self.model = load_model(pathlib.Path(path), **options)[0]
        if dtype != "auto":
            self.model.set_dtype(getattr(mx, dtype))
        self.batch, self.rows = job["batch"], Rows()

    def effective(self) -> Json:
        import mlx.core as mx

        dtype = self.model(mx.array([[0]])).dtype
        return {"devices": mx.default_device().type.name, "dtype": str(dtype).removeprefix("mlx.core.")}

    def score(self, sequences: list[Sequence], own: bool) -> list[list[float]]:
        import mlx.core as mx
        import mlx.nn
        from mlx_lm.models.cache import make_prompt_cache

        tokens, cache = mx.array(padded(sequences)), make_prompt_cache(self.model)
        for step in slices(tokens.shape[1], max(1, self.batch // len(sequences))):
            logits = self.model(tokens[:, step], cache=cache)
            mx.eval([layer.state for layer in cache])
            for lane, sequence in enumerate(sequences):
                if wanted := wanted_rows(sequence, step.start, step.stop):
                    self.send([n for n, _ in wanted], logits[lane, mx.array([at - step.start for _, at in wanted])])
        self.rows.wait()
        if not own:
            return []
        logits = self.model(tokens)[:, :-1].astype(mx.float32)
        return list(mlx.nn.losses.cross_entropy(logits, tokens[:, 1:], reduction="none").tolist())

    def send(self, ids: list[int], logits: Any) -> None:
        import mlx.core as mx

        def fill(part: slice, memory: memoryview) -> None:
            memory[:] = memoryview(mx.contiguous(logits[part].astype(mx.float32))).cast("B")

        self.rows.send(ids, logits.shape[1], 4, fill)


class VllmWorker:
    """vLLM mixes this into each of its workers, so every name starts with census."""

    rank: int
    get_model: Callable[[], Any]

    def census_open(self) -> None:
        self.census_rows = Rows() if self.rank == 0 else None
        self.census_waiting: list[tuple[Sequence, int]] = []
        if not hasattr(self.get_model(), "compute_logits"):
            raise InternalsMoved("the model has no compute_logits")
        self.get_model().register_forward_hook(self.census_take, with_kwargs=True)

    def census_expect(self, sequences: str) -> None:
        longest_first = sorted(json.loads(sequences), key=lambda s: -len(s["tokens"]))
        self.census_waiting = [(sequence, 0) for sequence in longest_first]

    def census_wait(self) -> None:
        if self.census_rows:
            self.census_rows.wait()

    def census_take(self, model: Any, _: Any, kwargs: Json, hidden: Any) -> None:
        """Finds each sequence in a batch by its tokens and positions, since vLLM may reorder requests."""
        if kwargs.get("positions") is None or kwargs.get("input_ids") is None:
            raise InternalsMoved("the model was called without input_ids and positions")
        tokens = kwargs["input_ids"].tolist()
        positions = kwargs["positions"].reshape(-1, len(tokens))[0].tolist()
        wanted, at = [], 0
        while at < len(tokens):
            for i, (sequence, done) in enumerate(self.census_waiting):
                rest = sequence["tokens"][done : done + len(tokens) - at]
                end = at + len(rest)
                if rest and tokens[at:end] == rest and positions[at:end] == list(range(done, done + len(rest))):
                    wanted += [(n, at + offset - done) for n, offset in wanted_rows(sequence, done, done + len(rest))]
                    self.census_waiting[i], at = (sequence, done + len(rest)), end
                    break
            else:
                break  # what is left is padding, or else census misses its rows
        for part in slices(len(wanted), HEAD_ROWS):
            logits = model.compute_logits(hidden[[row for _, row in wanted[part]]])  # every rank must call it
            if self.census_rows:
                self.census_rows.send_tensor([n for n, _ in wanted[part]], logits)


class Vllm:
    def __init__(self, path: str, job: Json) -> None:
        import vllm
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        flags = ["--model", path, "--worker-extension-cls", "census_shim.VllmWorker", *job["flags"]]
        parsed = vllm.EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(flags)
        self.llm = vllm.LLM(**vars(vllm.EngineArgs.from_cli_args(parsed)))
        self.llm.collective_rpc("census_open")

    def effective(self) -> Json:
        from vllm.platforms import current_platform

        config = self.llm.llm_engine.vllm_config
        return {
            "devices": current_platform.device_type,
            "dtype": str(config.model_config.dtype).removeprefix("torch."),
            "kv_cache": config.cache_config.cache_dtype,
            "quantization": config.model_config.quantization,
        }

    def score(self, sequences: list[Sequence], own: bool) -> list[list[float]]:
        import vllm

        self.llm.collective_rpc("census_expect", args=(json.dumps(sequences),))
        sampling = vllm.SamplingParams(
            max_tokens=1, temperature=0, detokenize=False, prompt_logprobs=0 if own else None
        )
        replies = self.llm.generate([{"prompt_token_ids": s["tokens"]} for s in sequences], sampling, use_tqdm=False)
        self.llm.collective_rpc("census_wait")
        if not own:
            return []
        pairs = [zip(r.prompt_token_ids, r.prompt_logprobs, strict=True) for r in replies]
        return [[-logprobs[token].logprob for token, logprobs in list(pair)[1:]] for pair in pairs]


ENGINES: dict[str, Callable[[str, Json], Engine]] = {"transformers": Transformers, "vllm": Vllm, "mlx": Mlx}


def attempt(work: Callable[[], Any]) -> Any:
    """Gives None where the checkpoint's own settings are refused. The reason goes to the log."""
    try:
        return work()
    except ImportError:
        raise
    except Exception:
        traceback.print_exc()
        return None


class Requests:
    """Each method answers the request of its name."""

    engine: Engine
    tokenizer: Any

    def open_tokenizer(self, path: str, as_served: bool) -> Json | None:
        """A server's tokenizer class may rebuild the rules of tokenizer.json, which otherwise stand as they are."""
        import transformers

        loader = transformers.AutoTokenizer if as_served else transformers.PreTrainedTokenizerFast
        self.tokenizer = attempt(lambda: loader.from_pretrained(path, trust_remote_code=False))
        return None if self.tokenizer is None else {"end": self.tokenizer.eos_token_id}

    def read_config(self, path: str) -> str | None:
        import transformers

        config = attempt(lambda: transformers.AutoConfig.from_pretrained(path, trust_remote_code=False))
        return None if config is None else json.dumps(config.to_dict(), default=str)

    def cut(self, text: str, add_special: bool, parse_special: bool) -> list[int]:
        options = {"add_special_tokens": add_special, "split_special_tokens": not parse_special, "verbose": False}
        return list(self.tokenizer(text, return_attention_mask=False, **options)["input_ids"])

    def render(self, messages: list[Json], tools: list[Json] | None, options: Json) -> Any:
        return attempt(lambda: self.tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **options))

    def load(self, engine: str, package: str, path: str, job: Json) -> Json:
        self.engine = ENGINES[engine](path, job)
        facts = {"version": importlib.metadata.version(package), **self.engine.effective()}
        return {name: str(value) for name, value in facts.items() if value}

    def score(self, sequences: list[Sequence], own: bool) -> list[list[float | None]]:
        return [[nll if math.isfinite(nll) else None for nll in row] for row in self.engine.score(sequences, own)]


def main() -> None:
    requests = Requests()
    with connect() as connection:
        for line in connection.makefile("rb"):
            request = json.loads(line)
            reply = getattr(requests, request["do"])(**request["with"])
            connection.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":  # vLLM's workers import this file
    main()
