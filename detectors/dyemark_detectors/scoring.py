"""The one exact test. This is the only place where weights meet a key (docs/statistics.md)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dyemark.bits import is_green, seed_words, signature
from dyemark.findings import Evidence, Finding, Point, decide
from dyemark.keys import Key, decoy
from dyemark.transcripts import Exchange, Transcript, digest
from dyemark_detectors.methods import Weights
from dyemark_detectors.tails import log_tails
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import Frame

ONE_OFF_THRESHOLD = 1e-4
PROMPT_THRESHOLD = 1e-6
LEVELS = 127
"""The largest weight, after rounding."""
HOPELESS_Z = 2.5
"""Among many tests, one below this gets p = 1 and no exact tail, which can only lose a detection."""
GROWTH_STOPS = tuple(125 << doubling for doubling in range(20))


@dataclass(frozen=True)
class Score:
    z: float
    log10_p: float

    @property
    def p_value(self) -> float:
        return float(10**self.log10_p)

    def __lt__(self, other: Score) -> bool:
        """The stronger comes first."""
        return (self.log10_p, -self.z) < (other.log10_p, -other.z)

    def among(self, tests: int) -> Score:
        """Corrected for being the best of so many (Bonferroni), however they depend on each other."""
        return Score(self.z, min(0.0, self.log10_p + math.log10(tests)))


def score(weights: Sequence[Weights], keys: Sequence[Key]) -> Score:
    """Pool the layers, each under its own key, and take one tail."""
    return score_each(weights, [keys])[0]


def score_each(
    weights: Sequence[Weights],
    key_sets: Iterable[Sequence[Key]],
    least_z: float = -math.inf,
    balanced: bool = True,
) -> list[Score]:
    """The same test under each of many sets of keys. Below `least_z`, p is given as 1, which saves time.

    Unless `balanced`, the layers' weights are in one unit already.
    """
    layers = _rounded(weights, balanced)
    if not any(layer.spec.steers for layer in layers):
        return _scores(layers, [_green_sum(layers, keys) for keys in key_sets], least_z)
    # Given its support, a key's signs are fair coins; so each key has a null distribution of its own.
    scores = []
    for keys in key_sets:
        own = [_on_support(layer, key) for layer, key in zip(layers, keys, strict=True)]
        scores += _scores(own, [_green_sum(own, keys)], least_z)
    return scores


def _scores(layers: Sequence[Weights], green_sums: list[int], least_z: float) -> list[Score]:
    values = np.concatenate([layer.values for layer in layers]).astype(np.int64)
    gammas = np.concatenate([np.full(len(layer.values), layer.spec.gamma) for layer in layers])
    sums, tails = np.array(green_sums, np.int64), np.zeros(len(green_sums))
    deviation = math.sqrt(values**2 @ (gammas * (1 - gammas))) or 1.0
    zs = (sums - values @ gammas) / deviation
    if (wanted := zs >= least_z).any():
        tails[wanted] = log_tails(values, gammas, sums[wanted]) / math.log(10)
    return [Score(float(z), float(tail)) for z, tail in zip(zs, tails, strict=True)]


def _on_support(layer: Weights, key: Key) -> Weights:
    if not layer.spec.steers:
        return layer
    return replace(layer, values=layer.values * (signature(key, len(layer.values)) != 0))


def _green_sum(layers: Sequence[Weights], keys: Sequence[Key]) -> int:
    if len({key.seed for key in keys}) < len(keys):
        raise ValueError("two layers share a key, so their bits are not independent")
    total = 0.0
    for layer, key in zip(layers, keys, strict=True):
        if (key.spec.shape, key.spec.tokenizer) != (layer.spec.shape, layer.spec.tokenizer):
            raise ValueError(f"key {key.spec.id} has other parameters than its weights were made for")
        total += (
            layer.values * is_green(seed_words(key.seed), key.spec.steps, layer.contexts, layer.tokens)
        ).sum()
    return int(total)


def _variance(layer: Weights) -> float:
    """Over keys."""
    in_use = layer.spec.coordinates / len(layer.values) if layer.spec.coordinates else 1
    return float(in_use * layer.spec.gamma * (1 - layer.spec.gamma) * (layer.values**2).sum())


def _rounded(weights: Sequence[Weights], balanced: bool) -> list[Weights]:
    """Give the layers equal variance, then round to whole numbers and drop token marks' zeros."""
    scaled = [layer.values / ((balanced and math.sqrt(_variance(layer))) or 1.0) for layer in weights]
    largest = max(np.abs(values).max(initial=0.0) for values in scaled) or 1.0
    layers = []
    for layer, values in zip(weights, scaled, strict=True):
        whole = np.rint(values * (LEVELS / largest))
        kept = (whole != 0) | layer.spec.steers
        layers.append(Weights(layer.spec, layer.contexts[kept], layer.tokens[kept], whole[kept]))
    return layers


def _kinds(weights: Sequence[Weights]) -> list[list[int]]:
    """Where the token marks are, and where the steering is."""
    kinds = ([i for i, one in enumerate(weights) if one.spec.steers == steers] for steers in (False, True))
    return [kind for kind in kinds if kind]


def settle(weights: Sequence[Weights], balanced: bool = True) -> list[Weights]:
    """The whole numbers that are tested, and that a finding keeps."""
    done: dict[int, Weights] = {}
    for kind in _kinds(weights):
        done |= zip(kind, _rounded([weights[i] for i in kind], balanced), strict=True)
    return [done[i] for i in range(len(weights))]


def score_settled(
    weights: Sequence[Weights], key_sets: Sequence[Sequence[Key]], least_z: float = -math.inf
) -> list[Score]:
    """The stronger of the token marks pooled and the steering pooled: a student may learn only one kind."""
    columns = [
        score_each([weights[i] for i in kind], ([keys[i] for i in kind] for keys in key_sets), least_z, False)
        for kind in _kinds(weights)
    ]
    return [min(row).among(len(row)) for row in zip(*columns, strict=True)]


def prompts_marked(weights: Sequence[Weights], keys: Sequence[Key], threshold: float) -> bool:
    """No stricter than the test of the replies, or an echo could pass that one alone. The cap keeps a lax
    threshold from voiding many findings by chance."""
    level = min(max(threshold, PROMPT_THRESHOLD), ONE_OFF_THRESHOLD)
    return score_settled(settle(weights), [keys])[0].p_value <= level


def decoy_zs(weights: Sequence[Weights], count: int) -> list[float]:
    """What chance makes of these settled weights."""
    key_sets = [[decoy(layer.spec) for layer in weights] for _ in range(count)]
    return [one.z for one in score_settled(weights, key_sets, math.inf)]


def evidence(weights: Sequence[Weights], transcript: Transcript, frame: Frame = ([], [])) -> Evidence:
    return Evidence(layers=tuple(one.pack() for one in weights), transcript=digest(transcript), frame=frame)


def examine(
    method: Weigher,
    transcript: Transcript,
    keys: Sequence[Key],
    threshold: float,
    decoys: int = 0,
    **about: Any,
) -> Finding:
    """Weigh, score and decide. `about` holds the finding's origin, suspect and look."""
    growth = {}
    for weighing in method.weigh(transcript, [key.spec for key in keys], GROWTH_STOPS):
        [result] = score_settled(settled := settle(weighing.replies), [keys])
        growth[weighing.tokens] = Point(tokens=weighing.tokens, z=result.z, log10_p=result.log10_p)
    verdict, reason = decide(result.p_value <= threshold, weighing.tokens)
    if prompts_marked(weighing.prompts, keys, threshold):
        verdict, reason = "inconclusive", "prompts marked"
    about |= decoy_fields(partial(score_settled, settled), keys, decoys, threshold)
    return exact_finding(
        method.name,
        method.reference,
        result,
        verdict=verdict,
        reason=reason,
        key="+".join(key.spec.id for key in keys),
        tokens=weighing.tokens,
        threshold=threshold,
        growth=tuple(growth.values()),
        evidence=evidence(settled, transcript, method.frame),
        **about,
    )


def rehearse(method: Weigher, keys: Sequence[Key]) -> None:
    """A reference that does not work must show before a suspect is paid."""
    examine(method, [Exchange(prompt="", reply="Ready.")], keys, 0.0, origin="probe")


def decoy_fields(
    test: Callable[[Sequence[Sequence[Key]]], list[Score]], keys: Sequence[Key], count: int, threshold: float
) -> dict[str, Any]:
    """For a finding: the same test under so many sets of keys that were never used."""
    if not count:
        return {}
    chances = [one.p_value for one in test([[decoy(key.spec) for key in keys] for _ in range(count)])]
    return {"decoy_p_values": chances, "decoys_detected": sum(chance <= threshold for chance in chances)}


def exact_finding(method: str, reference: str | None, result: Score, **fields: Any) -> Finding:
    return Finding(
        method=method,
        calibrated=True,
        reference=reference,
        z=result.z,
        p_value=result.p_value,
        log10_p=result.log10_p,
        **fields,
    )
