"""The layer, sparsity and strength of steering that give the gradient test most power for a KL budget.

Nothing is sampled twice. Along unmarked replies, a vector's effect on each next token's distribution gives
its KL, and also the gradient that it is expected to add for a reader who does not know the prompt.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dyemark.errors import InputError
from dyemark.marks import MIN_COORDINATES
from dyemark.models.causal import CausalModel
from dyemark.policy import Layer
from dyemark.progress import Progress, silent
from dyemark_detectors.signatures.gradient import gradients
from dyemark_detectors.signatures.sampling import sample

TEXT_TOKENS = 256
"""Power is stated for a text of this length."""
REPLY_TOKENS = 128
SEARCH_REPLIES = 6
_DEPTHS = (0.25, 0.5, 0.7, 0.8, 0.9)
_TOLERANCE = 0.02
_SPARSE_MARGIN = 1.1
"""A trial's z can be off by nearly so much, and sparse keys differ more among themselves."""


class Sample(NamedTuple):
    """An unmarked reply."""

    prompt: list[int]
    reply: list[int]


def unmarked_samples(model: CausalModel, prompts: Sequence[str], progress: Progress = silent) -> list[Sample]:
    """The longest first, since the search reads only the first few."""
    replies = sample(model, [(prompt, {}, REPLY_TOKENS) for prompt in prompts], 0, progress)
    return sorted((Sample(one.prompt, one.tokens) for one in replies), key=lambda one: -len(one.reply))


class Trial(NamedTuple):
    layer: Layer
    z: float
    """Expected of a text of `TEXT_TOKENS` tokens whose prompt is unknown."""


class Tuner:
    def __init__(self, model: CausalModel, samples: Sequence[Sample]) -> None:
        self._model, self._sites, self._samples = model, model.residual.sites, samples
        self._kept: dict[int, torch.Tensor] = {}

    def layer(self, layer: int, coordinates: int, delta: float = 1.0) -> Layer:
        return Layer(
            scheme="steering", weights=self._sites.weights, layer=layer, coordinates=coordinates, delta=delta
        )

    def _signs(self, number: int, layer: Layer, which: int = 0) -> NDArray[np.float32]:
        """Each reply has a random vector of its own, which is no key's."""
        random, width = np.random.default_rng([number, which]), self._sites.width
        signs = random.choice(np.array([-1, 1], np.float32), width)
        return np.asarray(signs * (random.permutation(width) < (layer.coordinates or 0)))

    def _logprobs(self, number: int, layers: Sequence[Layer]) -> torch.Tensor:
        shifts: dict[int, NDArray[np.float32]] = {}
        for which, layer in enumerate(layers):
            assert layer.layer is not None
            vector = np.float32(layer.delta) * self._signs(number, layer, which)
            shifts[layer.layer] = shifts.get(layer.layer, 0) + vector
        prompt, reply = self._samples[number]
        with self._model.steered(shifts):
            return self._model.logprobs(prompt + reply, len(reply))

    def kl(self, layers: Sequence[Layer], replies: int | None = None) -> float:
        """KL(steered ‖ unsteered) in nats a token, over the first so many replies."""
        costs = []
        for number in range(len(self._samples))[:replies]:
            steered = self._logprobs(number, layers)
            costs.append((steered.exp() * (steered - self._plain(number))).sum(-1))
        return float(torch.cat(costs).mean())

    def _plain(self, number: int) -> torch.Tensor:
        if number >= SEARCH_REPLIES:
            return self._logprobs(number, ())
        if number not in self._kept:
            self._kept[number] = self._logprobs(number, ())
        return self._kept[number]

    def meet(
        self, layers: Sequence[Layer], budget: float, replies: int | None = None
    ) -> tuple[list[Layer], float]:
        """The layers, scaled together to just under the budget, and their KL. It grows about as δ²."""
        aim, power = budget * (1 - _TOLERANCE), 2.0
        cost = self.kl(layers, replies)
        for _ in range(12):
            if abs(cost / aim - 1) <= _TOLERANCE:
                return list(layers), cost
            factor = float(np.clip((aim / max(cost, 1e-9)) ** (1 / power), 0.05, 20))
            layers = [one.model_copy(update={"delta": float(f"{one.delta * factor:.4g}")}) for one in layers]
            before, cost = cost, self.kl(layers, replies)
            power = float(np.clip(np.log(max(cost, 1e-9) / max(before, 1e-9)) / np.log(factor), 0.5, 4))
        raise InputError(
            f"no strength of steering costs this model {budget:g} nats a token; give another --kl"
        )

    def _power(self, layer: Layer) -> float:
        assert layer.layer is not None
        lead = [token for part in self._model.tokenizer.frame for token in part] or [0]
        signal = bias = noise = tokens = 0.0
        for number, (_, reply) in enumerate(self._samples[:SEARCH_REPLIES]):
            text, places = np.array(lead + reply), np.arange(len(reply)) + len(lead)
            surplus = self._logprobs(number, [layer]).exp() - self._plain(number).exp()
            signs = self._signs(number, layer)
            plain, steered = (
                gradients(self._model, text, places, [layer.layer], more)[layer.layer][places - 1].sum(0)
                * signs
                for more in (None, surplus)
            )
            signal += (steered - plain).sum()
            bias += ((steered - plain) ** 2).sum() / len(reply)
            noise += (plain**2).sum()
            tokens += len(reply)
        return float(TEXT_TOKENS * signal / np.sqrt(tokens * TEXT_TOKENS * (noise + TEXT_TOKENS * bias)))

    def trial(self, start: Layer, budget: float) -> Trial:
        [layer], _ = self.meet([start], budget, SEARCH_REPLIES)
        return Trial(layer, self._power(layer))

    def search(self, budget: float, progress: Progress = silent) -> list[Trial]:
        """The best first. Layers are tried with a dense vector, then sparser ones at the best layer."""
        width, depth = self._sites.width, self._sites.depth
        if width < MIN_COORDINATES:
            raise InputError(f"{self._sites.model} is too narrow to steer; use a token mark")
        layers = sorted({int(share * depth) for share in _DEPTHS})
        sparser = sorted({max(MIN_COORDINATES, width // 2), MIN_COORDINATES} - {width})
        trials: list[Trial] = []

        def attempt(start: Layer) -> None:
            progress("Trying layers and sparsities", len(trials), len(layers) + len(sparser))
            trials.append(self.trial(start, budget))

        for layer in layers:
            attempt(self.layer(layer, width, trials[-1].layer.delta if trials else 1))
        best = max(trials, key=lambda trial: trial.z).layer
        for count in sparser:
            attempt(
                best.model_copy(update={"coordinates": count, "delta": best.delta * (width / count) ** 0.5})
            )
        return sorted(
            trials, key=lambda trial: -trial.z / (1 if trial.layer.coordinates == width else _SPARSE_MARGIN)
        )
