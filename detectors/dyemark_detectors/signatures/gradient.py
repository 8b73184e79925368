"""A steering key's weights: the gradient of the text's log-likelihood along each coordinate of the stream.

To first order, a vector v raises the log-likelihood by v·g, so g is what every key is compared with.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from dyemark.marks import KeySpec
from dyemark.models.causal import CausalModel
from dyemark_detectors.methods import Reading, Weights
from dyemark_detectors.windows import Window


def gradients(
    model: CausalModel,
    tokens: NDArray[np.int64],
    places: NDArray[np.intp],
    layers: Collection[int],
    surplus: torch.Tensor | None = None,
) -> dict[int, NDArray[np.float64]]:
    """Of the log-likelihood of the tokens at `places`. By layer: [position in the stream, coordinate].

    `surplus` holds, for each place, fractions of further tokens that are counted as written there.
    """
    inputs = torch.from_numpy(tokens[None, : places[-1]])
    shape = inputs.shape[1], model.residual.sites.width
    shifts = {layer: torch.zeros(shape, requires_grad=True) for layer in layers}
    with model.steered(shifts):
        logits = model.network(inputs, use_cache=False, logits_to_keep=torch.from_numpy(places - 1)).logits[0]
    unexpected = logits.data  # The way back does not read the logits, so their memory is free.
    for rows in unexpected.split(16):  # few enough to stay in the cache
        torch.neg(rows.softmax(-1), out=rows)
    unexpected[torch.arange(len(places)), tokens[places]] += 1
    logits.backward(unexpected if surplus is None else unexpected + surplus)
    return {layer: shift.grad.double().numpy() for layer, shift in shifts.items()}


@dataclass
class Slope:
    spec: KeySpec
    values: NDArray[np.float64]

    def absorb(self, other: Slope) -> None:
        self.values = self.values + other.values

    def weights(self) -> Weights:
        coordinates = np.arange(len(self.values), dtype=np.uint32)
        return Weights(self.spec, np.zeros_like(coordinates), coordinates, self.values)


class GradientWeights:
    name = "gradient"
    steers = True

    def __init__(self, name: str, model: CausalModel) -> None:
        self.reference: str | None = name
        self._model = model

    def empty(self, spec: KeySpec) -> Slope:
        self._model.residual.sites.require(spec)
        return Slope(spec, np.zeros(self._model.residual.sites.width))

    def read(self, window: Window, specs: Sequence[KeySpec]) -> Reading:
        layers = {spec.layer for spec in specs if spec.layer is not None}

        # A pass for each role, or a marked reply's gradient would flow back and make its prompt look marked.
        @cache
        def of_role(role: int) -> dict[int, NDArray[np.float64]]:
            return gradients(self._model, window.tokens, np.flatnonzero(window.roles == role), layers)

        def add_up(spec: KeySpec, places: NDArray[np.intp]) -> Slope:
            assert spec.layer is not None
            return Slope(spec, of_role(int(window.roles[places[0]]))[spec.layer][places - 1].sum(0))

        return add_up
