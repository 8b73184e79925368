"""Inside an engine: the marks of the running requests, as arrays that a kernel can read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyemark.bits import Words, seed_words
from dyemark.marks import MAX_LAYERS, neutral_bias
from dyemark_middleware.directives import Layers

_MAX_BOOST = 100.0


class Table(NamedTuple):
    """Axes are [slot] or [slot, layer]."""

    layers: NDArray[np.int32]
    """How many layers are in use; 0 for an unmarked request."""
    neutral: NDArray[np.float32]
    """The bias of special tokens."""
    seeds: Words
    steps: NDArray[np.int32]
    deltas: NDArray[np.float32]
    contextual: NDArray[np.int32]


class Slots:
    """A slot holds one request's marks. Each kernel adds `apply`."""

    def __init__(self, count: int, width: int, special_ids: Sequence[int]) -> None:
        """`width` is that of the logits, which may exceed the tokenizer's vocabulary."""
        self.width = width
        self.special = np.array([token for token in special_ids if token < width], np.int64)
        shape = (count, MAX_LAYERS)
        self.table = Table(
            layers=np.zeros(count, np.int32),
            neutral=np.zeros(count, np.float32),
            seeds=np.zeros((*shape, 4), np.uint32),
            steps=np.zeros(shape, np.int32),
            deltas=np.zeros(shape, np.float32),
            contextual=np.zeros(shape, np.int32),
        )

    def assign(self, slot: int, layers: Layers, temperature: float) -> None:
        """Replace all that the slot held. Steering is applied elsewhere."""
        layers = [(key, delta) for key, delta in layers if not key.spec.steers]
        # Sampling divides the bias by the temperature, so above 1 it would wash the mark out.
        boost = min(max(1.0, temperature), _MAX_BOOST)
        table = self.table
        table.layers[slot] = len(layers)
        table.neutral[slot] = boost * sum(neutral_bias(key.spec.gamma, delta) for key, delta in layers)
        table.deltas[slot] = 0
        for layer, (key, delta) in enumerate(layers):
            at = slot, layer
            table.seeds[at] = seed_words(key.seed)
            table.steps[at] = key.spec.steps
            table.deltas[at] = boost * delta
            table.contextual[at] = key.spec.contextual
