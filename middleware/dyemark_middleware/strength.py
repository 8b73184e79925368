"""A mark's distortion, as KL(marked ‖ unmarked) in nats a token, averaged over keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyemark.errors import InputError
from dyemark.marks import neutral_bias
from dyemark.policy import Layer
from dyemark.shares import WHOLE, Shares

DRAWS = 32
"""Decoy keys for each position."""
MAX_DELTA = 20.0

_OTHERS = 48
_OTHERS_SHARES = np.array([[WHOLE] * _OTHERS, [0, 1, 1, WHOLE] * (_OTHERS // 4)], np.uint8)


class Distortion:
    def __init__(
        self,
        chances: NDArray[np.float64],
        shares: Shares,
        layers: Sequence[Layer],
        temperature: float = 1.0,
        seed: int = 0,
    ) -> None:
        """`chances` holds the model's likeliest tokens at each position, and `shares` theirs."""
        # The others are many and each unlikely, so they count as a few middling words.
        rest = (1 - chances.sum(-1, keepdims=True)).clip(0) / _OTHERS
        tempered = np.hstack([chances, rest.repeat(_OTHERS, 1)])
        tempered = (tempered / tempered.max(-1, keepdims=True)) ** (1 / temperature)
        self._chances, self._layers = tempered / tempered.sum(-1, keepdims=True), layers
        self._unit = max(1.0, temperature) / temperature / WHOLE
        others = np.broadcast_to(_OTHERS_SHARES[:, None], (2, len(chances), _OTHERS))
        self._shares = np.concatenate([shares, others], axis=2)
        random = np.random.default_rng(seed)
        self._green = [random.random((DRAWS, *self._chances.shape)) < layer.gamma for layer in layers]

    def _bias(self, shares: Shares, greens: Sequence[Any], scale: float = 1.0) -> NDArray[np.float64]:
        parts = (
            shares[int(one.wordy)] * (scale * one.delta * green - neutral_bias(one.gamma, scale * one.delta))
            for one, green in zip(self._layers, greens, strict=True)
        )
        return np.asarray(self._unit * sum(parts))

    def kl(self, scale: float = 1.0) -> float:
        """With each layer's δ multiplied by `scale`."""
        masses = self._chances * np.exp(bias := self._bias(self._shares, self._green, scale))
        return float(np.mean((masses * bias).sum(-1) / masses.sum(-1) - np.log(masses.sum(-1))))

    def loss(self, written: Shares) -> float:
        """What the marks add to the loss of a text whose tokens have these shares."""
        totals = (self._chances * np.exp(self._bias(self._shares, self._green))).sum(-1)
        return float(np.log(totals).mean() - self._bias(written, [one.gamma for one in self._layers]).mean())

    def scale_for(self, budget: float) -> float:
        """The largest `scale` within the budget."""
        low, high = 0.0, MAX_DELTA / max(layer.delta for layer in self._layers)
        if (most := self.kl(high)) < budget:
            raise InputError(
                f"even delta {MAX_DELTA:g} costs this model only {most:.2f}; give a smaller --kl"
            )
        for _ in range(20):
            middle = (low + high) / 2
            low, high = (middle, high) if self.kl(middle) <= budget else (low, middle)
        return low
