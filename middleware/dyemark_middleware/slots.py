"""Inside an engine: the marks of the running requests, as arrays that a kernel can read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyemark.bits import Words, seed_words
from dyemark.marks import MAX_LAYERS, neutral_bias
from dyemark.shares import WHOLE, Shares
from dyemark_middleware.directives import Layers

_MAX_BOOST = 100.0


class Table(NamedTuple):
    """Axes are [slot] or [slot, layer]."""

    layers: NDArray[np.int32]
    """How many layers are in use; 0 for an unmarked request."""
    seeds: Words
    steps: NDArray[np.int32]
    greens: NDArray[np.float32]
    reds: NDArray[np.float32]
    """Like `greens`, the bias for each unit of a token's share."""
    contextual: NDArray[np.int32]
    wordy: NDArray[np.int32]


class Slots:
    """A slot holds one request's marks. Each kernel adds `apply`."""

    def __init__(self, count: int, width: int, shares: Shares) -> None:
        """`width` is that of the logits, which may exceed the tokenizer's vocabulary."""
        self.width = width
        self.shares = np.pad(shares[:, :width], [(0, 0), (0, max(0, width - shares.shape[1]))])
        shape = (count, MAX_LAYERS)
        self.table = Table(
            layers=np.zeros(count, np.int32),
            seeds=np.zeros((*shape, 4), np.uint32),
            steps=np.zeros(shape, np.int32),
            greens=np.zeros(shape, np.float32),
            reds=np.zeros(shape, np.float32),
            contextual=np.zeros(shape, np.int32),
            wordy=np.zeros(shape, np.int32),
        )

    def assign(self, slot: int, layers: Layers, temperature: float) -> None:
        """Replace all that the slot held. Steering is applied elsewhere."""
        layers = [(key, delta) for key, delta in layers if not key.spec.steers]
        # Sampling divides the bias by the temperature, so above 1 it would wash the mark out.
        unit = min(max(1.0, temperature), _MAX_BOOST) / WHOLE
        table = self.table
        table.layers[slot] = len(layers)
        table.greens[slot] = table.reds[slot] = 0
        for layer, (key, delta) in enumerate(layers):
            at, neutral = (slot, layer), neutral_bias(key.spec.gamma, delta)
            table.seeds[at] = seed_words(key.seed)
            table.steps[at] = key.spec.steps
            table.greens[at], table.reds[at] = unit * (delta - neutral), -unit * neutral
            table.contextual[at], table.wordy[at] = key.spec.contextual, key.spec.wordy
