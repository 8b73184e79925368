"""The draw, and the exact test of sealed works."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dyemark.bits import is_green, seed_words
from dyemark.findings import Finding, Point
from dyemark.keys import Key
from dyemark.marks import KeySpec
from dyemark.transcripts import Reply
from dyemark_detectors.looks import Collected
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import decoy_fields, evidence, exact_finding, score_settled, settle
from dyemark_detectors.works.leanings import Question, leaning

METHOD = "sealed"


def draw(key: Key, pairs: int) -> list[bool]:
    cells = np.arange(pairs, dtype=np.uint32)
    return list(is_green(seed_words(key.seed), key.spec.steps, np.zeros_like(cells), cells).tolist())


def weigh(leanings: Sequence[tuple[Question, float]], specs: Sequence[KeySpec]) -> list[Weights]:
    cells: dict[str, dict[int, float]] = {spec.id: {} for spec in specs}
    for question, value in leanings:
        cells[question.seal][question.number] = value
    weights = [
        Weights(
            spec, np.zeros(len(own), np.uint32), np.fromiter(own, np.uint32), np.fromiter(own.values(), float)
        )
        for spec, own in zip(specs, cells.values(), strict=True)
    ]
    return settle(weights, balanced=False)


def judge(
    asked: Sequence[tuple[Question, Reply]],
    keys: Mapping[str, Key],
    threshold: float,
    decoys: int = 0,
    **about: Any,
) -> Finding:
    """All the seals are pooled, pair by pair. `keys` are by seal."""
    leanings = [(question, leaning(question, reply)) for question, reply in asked]

    growth, ours = [], list(keys.values())
    for count in [*(25 << i for i in range(20) if 25 << i < len(asked)), len(asked)]:
        [result] = score_settled(weights := weigh(leanings[:count], [key.spec for key in ours]), [ours])
        tokens = sum(reply.completion_tokens for _, reply in asked[:count])
        growth.append(Point(tokens=tokens, z=result.z, log10_p=result.log10_p))
    about |= decoy_fields(partial(score_settled, weights), ours, decoys, threshold)
    about["evidence"] = evidence(weights, Collected([reply for _, reply in asked]).transcript)
    telling, needed = sum(value != 0 for _, value in leanings), math.ceil(-math.log2(threshold or 1))
    about["verdict"] = "detected" if result.p_value <= threshold else "not_detected"
    if telling < needed:
        detail = f"the suspect favoured a twin in {telling} pairs, and the test needs {needed}; seal more"
        about |= {"verdict": "inconclusive", "reason": "too little text", "detail": detail}
    return exact_finding(
        METHOD,
        None,
        result,
        key="+".join(keys),
        tokens=tokens,
        pairs=telling,
        threshold=threshold,
        growth=tuple(growth),
        **about,
    )
