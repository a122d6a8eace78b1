"""A STAND-IN, for tests only, for the CPU kernels that vLLM's wheel for CUDA lacks.

Attention, the store of keys and values, slot mapping and argmax are plain PyTorch here.
The scheduler, the runner, the loader, the model and the server stay vLLM's own.
"""

import itertools

import torch
import vllm.model_executor.layers.utils
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.worker.cpu_worker import CPUWorker


def requests_in(query_start_loc):
    return (slice(*bounds) for bounds in itertools.pairwise(query_start_loc.tolist()))


def map_slots(query_start_loc, positions, block_table, slot_mapping, block_size):
    for blocks, rows in zip(block_table, requests_in(query_start_loc), strict=False):
        at = positions[rows].long()
        slot_mapping[rows] = blocks[at // block_size].long() * block_size + at % block_size


def store(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    # A cache is laid out as [block, head, place in the block, dimension].
    block_size = key_cache.shape[2]
    blocks, places = slot_mapping // block_size, slot_mapping % block_size
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[blocks, :, places] = new[: len(slot_mapping)]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    for blocks, length, rows in zip(block_table, seq_lens.tolist(), requests_in(query_start_loc), strict=False):
        used = blocks[: (length - 1) // key_cache.shape[2] + 1].long()
        keys, values = (torch.cat(cache[used].unbind(), dim=1)[None, :, :length] for cache in (key_cache, value_cache))
        queries = query[rows].movedim(0, 1)[None]
        visible = torch.arange(length) <= torch.arange(length - queries.shape[2], length)[:, None]
        mixed = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, attn_mask=visible, scale=scale, enable_gqa=True
        )
        output[rows] = mixed[0].movedim(0, 1)


def nothing(*_, **__):
    return None


for owner, replacements in {
    torch.ops._C: {
        "compute_slot_mapping_kernel_impl": map_slots,
        "greedy_argmax": lambda logits: torch.argmax(logits, dim=-1),
        "init_cpu_memory_env": nothing,
        "cpu_attn_has_isa": nothing,
    },
    cpu_attn.ops: {
        "cpu_attn_reshape_and_cache": store,
        "cpu_attention_with_kv_cache": attend,
        "cpu_attn_get_scheduler_metadata": nothing,
    },
    vllm.model_executor.layers.utils: {"check_cpu_sgl_kernel": nothing},
}.items():
    for name, replacement in replacements.items():
        setattr(owner, name, replacement)


class Worker(CPUWorker):
    """Naming this class makes each of vLLM's processes import this file."""
