"""The one exact test. This is the only place where weights meet a key (docs/statistics.md)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dyemark.bits import is_green, seed_words
from dyemark.findings import Finding, Point, decide
from dyemark.keys import Key, decoy
from dyemark.transcripts import Transcript
from dyemark_detectors.methods import ExactMethod, Weights
from dyemark_detectors.tails import log_tails

ONE_OFF_THRESHOLD = 1e-4
PROMPT_THRESHOLD = 1e-6
LEVELS = 127
"""The largest weight, after rounding."""

_GROWTH_STOPS = tuple(125 << doubling for doubling in range(20))


@dataclass(frozen=True)
class Score:
    z: float
    log10_p: float

    @property
    def p_value(self) -> float:
        return float(10**self.log10_p)


def score(weights: Sequence[Weights], keys: Sequence[Key]) -> Score:
    """Pool the layers, each under its own key, and take one tail."""
    return score_each(weights, [keys])[0]


def score_each(weights: Sequence[Weights], key_sets: Iterable[Sequence[Key]]) -> list[Score]:
    """The same test under each of many sets of keys, which share the null distribution."""
    layers = _rounded(weights)
    values = np.concatenate([layer.values for layer in layers]).astype(np.int64)
    gammas = np.concatenate([np.full(len(layer.values), layer.spec.gamma) for layer in layers])
    sums = np.array([_green_sum(layers, keys) for keys in key_sets], np.int64)
    deviation = math.sqrt(values**2 @ (gammas * (1 - gammas))) or 1.0
    zs = (sums - values @ gammas) / deviation
    tails = log_tails(values, gammas, sums) / math.log(10)
    return [Score(float(z), float(tail)) for z, tail in zip(zs, tails, strict=True)]


def _green_sum(layers: Sequence[Weights], keys: Sequence[Key]) -> int:
    if len({key.seed for key in keys}) < len(keys):
        raise ValueError("two layers share a key, so their bits are not independent")
    total = 0.0
    for layer, key in zip(layers, keys, strict=True):
        if key.spec.model_copy(update={"id": layer.spec.id}) != layer.spec:
            raise ValueError(f"key {key.spec.id} has other parameters than its weights were made for")
        total += (
            layer.values * is_green(seed_words(key.seed), key.spec.steps, layer.contexts, layer.tokens)
        ).sum()
    return int(total)


def _rounded(weights: Sequence[Weights]) -> list[Weights]:
    """Give the layers equal variance, then round to whole numbers and drop the zeros."""
    scaled = [
        layer.values / (math.sqrt(layer.spec.gamma * (1 - layer.spec.gamma) * (layer.values**2).sum()) or 1.0)
        for layer in weights
    ]
    largest = max(np.abs(values).max(initial=0.0) for values in scaled) or 1.0
    layers = []
    for layer, values in zip(weights, scaled, strict=True):
        whole = np.rint(values * (LEVELS / largest))
        kept = whole != 0
        layers.append(Weights(layer.spec, layer.contexts[kept], layer.tokens[kept], whole[kept]))
    return layers


def examine(
    method: ExactMethod,
    transcript: Transcript,
    keys: Sequence[Key],
    threshold: float,
    decoys: int = 0,
    **about: Any,
) -> Finding:
    """Weigh, score and decide. `about` holds the finding's origin, suspect and look."""
    growth = {}
    for weighing in method.weigh(transcript, [key.spec for key in keys], _GROWTH_STOPS):
        result = score(weighing.replies, keys)
        growth[weighing.tokens] = Point(tokens=weighing.tokens, z=result.z, log10_p=result.log10_p)
    verdict, reason = decide(result.p_value <= threshold, weighing.tokens)
    if score(weighing.prompts, keys).p_value <= PROMPT_THRESHOLD:
        verdict, reason = "inconclusive", "prompts marked"
    if decoys:
        scores = score_each(weighing.replies, ([decoy(key.spec) for key in keys] for _ in range(decoys)))
        about["decoy_p_values"] = [one.p_value for one in scores]
        about["decoys_detected"] = sum(one.p_value <= threshold for one in scores)
    return Finding(
        verdict=verdict,
        reason=reason,
        method=method.name,
        calibrated=True,
        key="+".join(key.spec.id for key in keys),
        reference=method.reference,
        tokens=weighing.tokens,
        z=result.z,
        p_value=result.p_value,
        log10_p=result.log10_p,
        threshold=threshold,
        growth=tuple(growth.values()),
        **about,
    )
