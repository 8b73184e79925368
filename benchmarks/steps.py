"""What the benchmarks of one marking step share, on a CPU and on a GPU."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from sbw import WatermarkBatch

from dyemark.keys import decoy
from dyemark.marks import KeySpec
from dyemark.shares import even_shares
from dyemark_middleware.slots import Slots

VOCABULARY = 128_256
SHARES = even_shares(VOCABULARY, range(128_000, VOCABULARY))  # special ids as in Llama 3
SCHEMES = {"words": ["words"], "unigram": ["unigram"], "kgw": ["kgw"], "layered": ["unigram", "kgw"]}


def assign(slots: Slots, schemes: Sequence[str]) -> None:
    """Our rows each have their own keys; a peer can only take one key for all."""
    for row in range(len(slots.table.layers)):
        keys = [decoy(KeySpec(id="", scheme=scheme, tokenizer="")) for scheme in schemes]
        slots.assign(row, [(key, 1.0) for key in keys], temperature=1.0)


def sbw(logits: torch.Tensor, previous: torch.Tensor) -> dict[str, Callable[[], object]]:
    """Its fused steps, which it compiles. Top-k marks only the likeliest tokens."""
    peer = WatermarkBatch(list(range(VOCABULARY)), 0.25, 1.0, "gpu-simple_1", device=logits.device)
    last = previous[:, -1:].contiguous()
    return {
        "sbw, all tokens": lambda: peer.apply_watermark_simple_fused(last, logits),
        **{
            f"sbw, top {k}": partial(peer.apply_watermark_topk, last, logits, num_candidates=k)
            for k in (100, 40)
        },
    }
