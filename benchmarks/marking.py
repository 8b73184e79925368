"""One marking step on one thread, beside its peers and beside one in-place add, which is the limit."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from transformers import WatermarkLogitsProcessor

from benchmarks.harness import at_least, at_most, print_table, report, side_by_side
from benchmarks.steps import SCHEMES, SHARES, VOCABULARY, assign, sbw
from dyemark_middleware.kernel_cpu import CpuSlots
from tests.rigs import vllm


def ours(logits: torch.Tensor, previous: torch.Tensor, *schemes: str) -> Callable[[], None]:
    assign(slots := CpuSlots(len(logits), VOCABULARY, SHARES), schemes)
    rows = np.arange(len(logits))
    return lambda: slots.apply(logits.numpy(), rows, previous[:, -1].numpy())


def vllms_own(batches: Iterable[int]) -> dict[int, float]:
    """On a CPU it is plain torch, and samples too. It is timed in its own environment, after the others."""
    program = Path(__file__).with_name("vllm_watermark.py")
    command = [vllm.PYTHON, program, str(VOCABULARY), *map(str, batches)]
    done = subprocess.run(
        command, env=os.environ | vllm.ENVIRONMENT, capture_output=True, text=True, check=True
    )
    return dict(zip(batches, json.loads(done.stdout.splitlines()[-1]), strict=True))


def measure(batch: int) -> dict[str, float]:
    """Milliseconds."""
    logits, previous = torch.randn(batch, VOCABULARY), torch.randint(VOCABULARY, (batch, 1))
    peer = WatermarkLogitsProcessor(VOCABULARY, "cpu", greenlist_ratio=0.25, bias=1.0)
    rivals = {
        "plain add": lambda: logits.add_(1.0),
        **{f"dyemark {name}": ours(logits, previous, *schemes) for name, schemes in SCHEMES.items()},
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
