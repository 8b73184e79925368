"""Marking a local model's batch, each row with keys of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dyemark.bits import vectors
from dyemark.models.batch import MAX_ROWS
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Generation, Sampling, finish, generation
from dyemark.progress import Progress, silent
from dyemark_middleware.directives import Layers
from dyemark_middleware.kernel_cpu import CpuSlots


@dataclass(eq=False, kw_only=True)
class Marked(Generation):
    layers: Layers


class Marker:
    """A decoder's bias."""

    def __init__(self, model: CausalModel) -> None:
        self._slots = CpuSlots(MAX_ROWS, model.width, model.tokenizer.shares)
        self._holders: list[Generation | None] = [None] * MAX_ROWS

    def __call__(self, logits: NDArray[np.float32], rows: Sequence[Generation]) -> None:
        for place, row in enumerate(rows):
            if self._holders[place] is not row and isinstance(row, Marked):
                self._slots.assign(place, row.layers, row.sampling.temperature)
                self._holders[place] = row
        self._slots.apply(logits, np.arange(len(rows)), np.array([row.last for row in rows], np.int64))


def marked_replies(
    model: CausalModel,
    asked: Sequence[tuple[str, Layers]],
    sampling: Sampling,
    seed: int,
    progress: Progress = silent,
) -> list[Marked]:
    """In order. One seed gives a prompt the same random draws, whatever its marks."""
    rows = []
    for number, (prompt, layers) in enumerate(asked):
        rows.append(Marked(**vars(generation(model, prompt, sampling, [seed, number])), layers=layers))
        if any(key.spec.steers for key, _ in layers):
            rows[-1].vectors = vectors(layers, model.residual.sites.width)
    for done, _ in enumerate(finish(model, rows, Marker(model)), start=1):
        progress("Sampling replies", done, len(rows))
    return rows
