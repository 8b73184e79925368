"""One marking step on one thread, beside its peers and beside one in-place add, which is the limit."""

from collections.abc import Callable

import numpy as np
import torch
from transformers import WatermarkLogitsProcessor

from benchmarks.harness import at_least, at_most, print_table, report, side_by_side
from dyemark.keys import decoy
from dyemark.marks import KeySpec
from dyemark_middleware.slots import Slots

VOCABULARY = 128_256
SPECIAL_IDS = range(128_000, VOCABULARY)  # as in Llama 3


def ours(logits: torch.Tensor, previous: torch.Tensor, *schemes: str) -> Callable[[], None]:
    slots = Slots(len(logits), VOCABULARY, SPECIAL_IDS)
    for row in range(len(logits)):
        keys = [decoy(KeySpec(id="", scheme=scheme, gamma=0.25, tokenizer="")) for scheme in schemes]
        slots.assign(row, [(key, 1.0) for key in keys], temperature=1.0)
    rows = np.arange(len(logits))
    return lambda: slots.apply(logits.numpy(), rows, previous[:, -1].numpy())


def measure(batch: int) -> dict[str, float]:
    """Milliseconds. Our rows each have their own keys; a peer can only take one key for all."""
    logits, previous = torch.randn(batch, VOCABULARY), torch.randint(VOCABULARY, (batch, 1))
    peer = WatermarkLogitsProcessor(VOCABULARY, "cpu", greenlist_ratio=0.25, bias=1.0)
    rivals = {
        "plain add": lambda: logits.add_(1.0),
        "dyemark unigram": ours(logits, previous, "unigram"),
        "dyemark kgw": ours(logits, previous, "kgw"),
        "dyemark layered": ours(logits, previous, "unigram", "kgw"),
        "transformers": lambda: peer(previous, logits),
    }
    side_by_side(rivals, rounds=1)
    return {name: 1000 * seconds for name, seconds in side_by_side(rivals, rounds=7, repeats=7).items()}


def main() -> None:
    torch.set_num_threads(1)
    times = {batch: measure(batch) for batch in (1, 64, 256)}
    print_table(
        ("ms a step", *(f"batch {batch}" for batch in times)),
        ((name, *(f"{column[name]:.3f}" for column in times.values())) for name in times[64]),
    )
    at, layered = times[64], times[64]["dyemark layered"]
    report(
        "marking",
        {
            "vs_transformers": at_least(at["transformers"] / layered, 25, milliseconds=times),
            "vs_plain_add": at_most(layered / at["plain add"], 2),
        },
    )


if __name__ == "__main__":
    main()
