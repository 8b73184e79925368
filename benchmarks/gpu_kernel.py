"""One marking step on a GPU, beside its peers and beside one in-place add, which is the limit."""

from collections.abc import Callable
from functools import partial

import torch
from transformers import WatermarkLogitsProcessor
from vllm.v1.watermarking.gumbel import GumbelWatermarker

from benchmarks.harness import at_least, at_most, print_table, report, side_by_side
from benchmarks.steps import SCHEMES, SHARES, VOCABULARY, assign, sbw
from dyemark_middleware.kernel_gpu import GpuSlots

STEPS = 20
"""Queued before each wait, so that a step counts for the slower of the host and the device."""


def ours(logits: torch.Tensor, previous: torch.Tensor, *schemes: str) -> Callable[[], None]:
    slots = GpuSlots(len(logits), VOCABULARY, SHARES, logits.device)
    assign(slots, schemes)
    slots.upload()
    rows = torch.arange(len(logits), dtype=torch.int32, device=logits.device)
    return partial(slots.apply, logits, rows, previous[:, -1].int())


def measure(batch: int) -> dict[str, float]:
    """Microseconds."""
    logits = torch.randn(batch, VOCABULARY, device="cuda")
    previous = torch.randint(VOCABULARY, (batch, 4), device="cuda")
    peer = WatermarkLogitsProcessor(VOCABULARY, "cuda", greenlist_ratio=0.25, bias=1.0)
    rivals = {
        "plain add": lambda: logits.add_(1.0),
        **{f"dyemark {name}": ours(logits, previous, *schemes) for name, schemes in SCHEMES.items()},
        "transformers": partial(peer, previous, logits),
        **sbw(logits, previous),
        "vLLM's own, with sampling": partial(GumbelWatermarker(key=1).sample, logits, previous),
    }

    def queued(step: Callable[[], object]) -> None:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()

    batches = {name: partial(queued, step) for name, step in rivals.items()}
    side_by_side(batches, rounds=1)
    return {name: 1e6 * seconds / STEPS for name, seconds in side_by_side(batches, rounds=3).items()}


def main() -> None:
    times = {batch: measure(batch) for batch in (1, 64, 256)}
    print_table(
        (f"µs a step, {torch.cuda.get_device_name()}", *(f"batch {batch}" for batch in times)),
        ((name, *(f"{column[name]:,.1f}" for column in times.values())) for name in times[1]),
    )
    at, layered = times[256], times[256]["dyemark layered"]
    best = min(time for name, time in at.items() if not name.startswith(("dyemark", "plain")))
    rows = {
        "vs_plain_add": at_most(layered / at["plain add"], 2, microseconds=times),
        "vs_best_peer": at_least(best / layered, 2),
    }
    report("gpu-kernel", rows)


if __name__ == "__main__":
    main()
