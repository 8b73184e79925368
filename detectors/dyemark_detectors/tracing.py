"""Whose replies taught the suspect? One weighing serves every customer's key."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dyemark.findings import Customer, Finding, Point, decide
from dyemark.keys import Key, decoy
from dyemark.transcripts import Transcript
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import (
    GROWTH_STOPS,
    HOPELESS_Z,
    Score,
    evidence,
    exact_finding,
    prompts_marked,
    score_settled,
    settle,
)
from dyemark_detectors.weighing import Weigher


def rank(weights: Sequence[Weights], keys: Sequence[Key]) -> list[tuple[Key, Score]]:
    """Each key alone under the weights of its shape, corrected for them all, and the strongest first."""
    alike, scores = defaultdict(list), list[tuple[Key, Score]]()
    for key in keys:
        alike[key.spec.shape].append(key)
    for layer in weights:
        own = alike[layer.spec.shape]
        found = score_settled(settle([layer]), [[key] for key in own], HOPELESS_Z)
        scores += zip(own, (one.among(len(keys)) for one in found), strict=True)
    return sorted(scores, key=lambda pair: pair[1])


def trace(
    method: Weigher, transcript: Transcript, customers: Mapping[Key, str], threshold: float, **about: Any
) -> Finding:
    """A key that taught nothing is independent of the text, whichever others did. So it is safe to name all
    that pass."""
    keys = list(customers)
    *earlier, whole = method.weigh(
        transcript, list({k.spec.shape: k.spec for k in keys}.values()), GROWTH_STOPS
    )
    ranked = rank(whole.replies, keys)
    named = [(key, one) for key, one in ranked if one.p_value <= threshold]
    verdict, reason = decide(bool(named), whole.tokens)
    best, shapes = ranked[0][0], [layer.spec.shape for layer in whole.replies]

    def own(weights: Sequence[Weights], key: Key) -> list[Weights]:
        return [replace(weights[shapes.index(key.spec.shape)], spec=key.spec)]

    if any(prompts_marked(own(whole.prompts, key), [key], threshold) for key, _ in named):
        named, verdict, reason = [], "inconclusive", "prompts marked"
    growth = {}
    for weighing in *earlier, whole:
        one = score_settled(settle(own(weighing.replies, best)), [[best]], HOPELESS_Z)[0].among(len(keys))
        growth[weighing.tokens] = Point(tokens=weighing.tokens, z=one.z, log10_p=one.log10_p)
    # A key that fell short is not shown, lest it be read as an accusation.
    kept = [settle(own(whole.replies, key))[0] for key in [key for key, _ in named] or [decoy(best.spec)]]
    return exact_finding(
        method.name,
        method.reference,
        ranked[0][1],
        origin="trace",
        verdict=verdict,
        reason=reason,
        key="+".join(key.spec.id for key, _ in named),
        tokens=whole.tokens,
        threshold=threshold,
        keys_tried=len(keys),
        customers=tuple(
            Customer(name=customers[key], key=key.spec.id, p_value=one.p_value, log10_p=one.log10_p)
            for key, one in named
        ),
        growth=tuple(growth.values()),
        evidence=evidence(kept, transcript, method.frame),
        **about,
    )
