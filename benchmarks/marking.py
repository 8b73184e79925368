"""One marking step on one thread, beside its peers and beside one in-place add, which is the limit."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sbw import WatermarkBatch
from transformers import WatermarkLogitsProcessor

from benchmarks.harness import at_least, at_most, print_table, report, side_by_side
from dyemark.keys import decoy
from dyemark.marks import KeySpec
from dyemark.shares import even_shares
from dyemark_middleware.kernel_cpu import CpuSlots
from tests.rigs import vllm

VOCABULARY = 128_256
SPECIAL_IDS = range(128_000, VOCABULARY)  # as in Llama 3


def ours(logits: torch.Tensor, previous: torch.Tensor, *schemes: str) -> Callable[[], None]:
    slots = CpuSlots(len(logits), VOCABULARY, even_shares(VOCABULARY, SPECIAL_IDS))
    for row in range(len(logits)):
        keys = [decoy(KeySpec(id="", scheme=scheme, tokenizer="")) for scheme in schemes]
        slots.assign(row, [(key, 1.0) for key in keys], temperature=1.0)
    rows = np.arange(len(logits))
    return lambda: slots.apply(logits.numpy(), rows, previous[:, -1].numpy())


def sbw(logits: torch.Tensor, previous: torch.Tensor) -> dict[str, Callable[[], object]]:
    """Its fused steps, which it compiles. Top-k marks only the likeliest tokens."""
    peer = WatermarkBatch(list(range(VOCABULARY)), 0.25, 1.0, "gpu-simple_1", device=torch.device("cpu"))
    return {
        "sbw, all tokens": lambda: peer.apply_watermark_simple_fused(previous, logits),
        **{
            f"sbw, top {k}": partial(peer.apply_watermark_topk, previous, logits, num_candidates=k)
            for k in (100, 40)
        },
    }


def vllms_own(batches: Iterable[int]) -> dict[int, float]:
    """On a CPU it is plain torch, and samples too. It is timed in its own environment, after the others."""
    program = Path(__file__).with_name("vllm_watermark.py")
    command = [vllm.PYTHON, program, str(VOCABULARY), *map(str, batches)]
    done = subprocess.run(
        command, env=os.environ | vllm.ENVIRONMENT, capture_output=True, text=True, check=True
    )
    return dict(zip(batches, json.loads(done.stdout.splitlines()[-1]), strict=True))


def measure(batch: int) -> dict[str, float]:
    """Milliseconds. Our rows each have their own keys; a peer can only take one key for all."""
    logits, previous = torch.randn(batch, VOCABULARY), torch.randint(VOCABULARY, (batch, 1))
    peer = WatermarkLogitsProcessor(VOCABULARY, "cpu", greenlist_ratio=0.25, bias=1.0)
    rivals = {
        "plain add": lambda: logits.add_(1.0),
        "dyemark words": ours(logits, previous, "words"),
        "dyemark unigram": ours(logits, previous, "unigram"),
        "dyemark kgw": ours(logits, previous, "kgw"),
        "dyemark layered": ours(logits, previous, "unigram", "kgw"),
        "transformers": lambda: peer(previous, logits),
        **sbw(logits, previous),
    }
    side_by_side(rivals, rounds=1)
    return {name: 1000 * seconds for name, seconds in side_by_side(rivals, rounds=5, repeats=5).items()}


def main() -> None:
    torch.set_num_threads(1)
    times = {batch: measure(batch) for batch in (1, 64, 256)}
    for batch, milliseconds in vllms_own([1, 64]).items():
        times[batch]["vLLM's own, with sampling"] = milliseconds
    print_table(
        ("ms a step", *(f"batch {batch}" for batch in times)),
        (
            (name, *(f"{column[name]:.3f}" if name in column else "" for column in times.values()))
            for name in times[64]
        ),
    )
    at, layered = times[64], times[64]["dyemark layered"]
    report(
        "marking",
        {
            "vs_transformers": at_least(at["transformers"] / layered, 25, milliseconds=times),
            "vs_plain_add": at_most(layered / at["plain add"], 2),
            "vs_sbw": at_least(min(time for name, time in at.items() if name.startswith("sbw")) / layered, 4),
        },
    )


if __name__ == "__main__":
    main()
