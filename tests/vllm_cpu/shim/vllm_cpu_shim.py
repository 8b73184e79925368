"""Plain torch in place of the compiled CPU operations that vLLM's CUDA wheel lacks.

The scheduler, the model runner, the sampler's pipeline and the HTTP server are vLLM's own.
"""

from functools import partialmethod

import torch
from torch.nn.functional import gelu, scaled_dot_product_attention


def store(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    """A cache is [block, head, place in the block, channel]."""
    real = torch.nonzero(slot_mapping[: len(key)] >= 0)[:, 0]
    slots, size = slot_mapping[real], key_cache.shape[2]
    key_cache[slots // size, :, slots % size] = key[real]
    value_cache[slots // size, :, slots % size] = value[real]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    starts = query_start_loc.tolist()
    for row, length in enumerate(seq_lens.tolist()):
        start, end = starts[row : row + 2]
        if start == end:
            continue
        blocks = block_table[row, : -(-length // key_cache.shape[2])]
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
            for cache in (key_cache, value_cache)
        )
        visible = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        queries = query[None, start:end].transpose(1, 2)
        out = scaled_dot_product_attention(queries, keys, values, visible, scale=scale, enable_gqa=True)
        output[start:end] = out[0].transpose(0, 1)


def sample(logits, slots, temperatures, seeds, positions, **_):
    """Triton's interpreter takes seconds over this."""
    tokens = logits.argmax(-1)
    for row, slot in enumerate(slots.tolist()):
        if temperatures[slot] > 0:
            random = torch.Generator().manual_seed(hash((int(seeds[slot]), int(positions[row]))))
            tokens[row] = torch.multinomial(logits[row].float().softmax(-1), 1, generator=random)[0]
    return tokens


def register():
    import vllm.v1.worker.cpu.shm  # noqa: F401 (it must patch torch before the sampler is imported)
    from vllm import _cpu_ops
    from vllm.distributed.device_communicators.shm_broadcast import SpinCondition
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
    from vllm.v1.worker.gpu.sample import sampler

    torch.ops._C.init_cpu_memory_env = lambda *_: None
    torch.ops._C.gelu_new = lambda out, inputs: out.copy_(gelu(inputs, approximate="tanh"))
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda *_, **__: torch.zeros(1)
    _cpu_ops.cpu_attn_reshape_and_cache = store
    _cpu_ops.cpu_attention_with_kv_cache = attend
    sampler.gumbel_sample = sample
    sampler.apply_top_k_top_p = apply_top_k_top_p_pytorch
    # A process that spins while it waits takes the core from the one that it waits for.
    SpinCondition.__init__ = partialmethod(SpinCondition.__init__, busy_loop_s=0)
