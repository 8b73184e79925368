"""A mark's distortion, as KL(marked ‖ unmarked) in nats a token at temperature 1, averaged over keys."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dyemark.errors import InputError
from dyemark.marks import neutral_bias
from dyemark.policy import Layer

DRAWS = 32
"""Decoy keys for each position."""
MAX_DELTA = 20.0


class Distortion:
    def __init__(
        self, chances: NDArray[np.float64], special: NDArray[np.bool_], layers: Sequence[Layer]
    ) -> None:
        """`chances` holds the model's likeliest tokens at each position, and `special` those left neutral."""
        self._chances, self._special, self._layers = chances, special, layers
        self._rest = (1 - chances.sum(-1)).clip(0)
        random = np.random.default_rng(0)
        self._green = [random.random((DRAWS, *chances.shape)) < layer.gamma for layer in layers]

    def kl(self, scale: float = 1.0) -> float:
        """With each layer's δ multiplied by `scale`."""
        gammas = np.array([layer.gamma for layer in self._layers])
        deltas = scale * np.array([layer.delta for layer in self._layers])
        neutrals = np.array([neutral_bias(*pair) for pair in zip(gammas, deltas, strict=True)])
        bias = np.where(self._special, neutrals.sum(), np.tensordot(deltas, self._green, 1))
        masses = self._chances * np.exp(bias)
        # The other tokens are many and each unlikely, so a share γ of their mass is green.
        rest, rest_bias = self._rest * np.exp(neutrals.sum()), deltas @ (gammas * np.exp(deltas - neutrals))
        total = masses.sum(-1) + rest
        return float(np.mean(((masses * bias).sum(-1) + rest * rest_bias) / total - np.log(total)))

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
