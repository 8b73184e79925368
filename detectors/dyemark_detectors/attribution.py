"""`check`: did our model write this text, which passages of it, and for which customer?

These are up to three families of tests. Each is corrected for its size, and they share the threshold.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, islice

from dyemark.findings import Customer, Evidence, Finding, Point, decide
from dyemark.keys import Key
from dyemark.transcripts import Transcript
from dyemark_detectors import passages
from dyemark_detectors.scoring import (
    HOPELESS_Z,
    Score,
    decoy_zs,
    exact_finding,
    score_each,
    score_settled,
    settle,
)
from dyemark_detectors.weighing import Part, Weigher, Weighing
from dyemark_detectors.windows import text_tokens

_DECOYS = 200

KeySet = tuple[Key, ...]


class _Best:
    """Each set of keys with its strongest corrected score so far."""

    def __init__(self) -> None:
        self.scores: dict[KeySet, Score] = {}

    def test(
        self, part: Part, key_sets: Sequence[KeySet], repeats: int, least_z: float = HOPELESS_Z
    ) -> Score:
        """The strongest, corrected for the sets and for `repeats` such calls."""
        weights = {one.spec.shape: one for one in part.weighing().replies}
        alike, scores = defaultdict(list), []
        for keys in key_sets:
            alike[tuple(key.spec.shape for key in keys)].append(keys)
        for shapes, own in alike.items():
            for keys, raw in zip(
                own, score_each([weights[shape] for shape in shapes], own, least_z), strict=True
            ):
                scores.append(score := raw.among(len(key_sets) * repeats))
                self.scores[keys] = min(self.scores.get(keys, score), score)
        return min(scores)


def attribute(
    method: Weigher, text: Transcript, house: Sequence[KeySet], customers: Mapping[Key, str], threshold: float
) -> Finding:
    """`house` holds the sets of keys that may have marked one reply together."""
    keys, singles = {key for own in house for key in own} | customers.keys(), [(key,) for key in customers]
    specs = list({key.spec.shape: key.spec for key in keys}.values())
    windows = passages.count_windows(sum(len(text_tokens(method.tokenizer, piece.reply)) for piece in text))
    families, best = bool(house) + bool(windows) + bool(customers), _Best()

    def test_window(chapter: list[Part], blocks: Sequence[int]) -> Score:
        return best.test(
            method.join((chapter[i] for i in blocks), specs), house or singles, windows * families
        )

    whole, found, marked = method.join((), specs), method.join((), specs), {}
    so_far: dict[int, Weighing] = {}
    parts = method.parts(method.windows(text), specs, count(passages.BLOCK, passages.BLOCK))
    while chapter := [part for part in islice(parts, passages.CHAPTER) if part.tokens]:
        blocks = passages.search(len(chapter), partial(test_window, chapter), threshold) if windows else {}
        for block, score in blocks.items():
            marked[whole.tokens // passages.BLOCK + block] = score
            found.absorb(chapter[block])
        for part in chapter:
            whole.absorb(part)
            if whole.tokens.bit_count() == 1:
                so_far[whole.tokens] = whole.weighing()
    if house:
        best.test(whole, house, families, -math.inf)
    # House keys are independent of the customers', so they may choose the passages that are read.
    for part in (readings := [whole, found] if house and marked else [whole]) if customers else ():
        best.test(part, singles, len(readings) * families, -math.inf if len(keys) == 1 else HOPELESS_Z)

    ranked = sorted(best.scores.items(), key=lambda pair: pair[1])
    score, significant = ranked[0][1], [pair for pair in ranked if pair[1].p_value <= threshold]
    named = tuple(
        Customer(name=customers[own[0]], key=own[0].spec.id, p_value=one.p_value, log10_p=one.log10_p)
        for own, one in significant
        if own[0] in customers
    )
    # A customer's key that fell short is not shown, lest it be read as an accusation.
    ours = [own for own, _ in significant or ranked if own[0] not in customers]
    shown = [key.spec.id for own in ours[:1] for key in own] + [customer.key for customer in named]
    verdict, reason = decide(bool(significant), whole.tokens)
    # The best of many tests beats single decoys by chance, so they are shown only beside a detection.
    decoys = _DECOYS if verdict == "detected" else 0
    growth, zs = _pictures(so_far | {whole.tokens: whole.weighing()}, ranked[0][0], decoys)
    return exact_finding(
        method.name,
        method.reference,
        score,
        origin="check",
        verdict=verdict,
        reason=reason,
        key="+".join(shown) or (singles[0][0].spec.id if len(singles) == 1 else ""),
        tokens=whole.tokens,
        threshold=threshold,
        keys_tried=len(keys),
        customers=named,
        passages=tuple(passages.locate(text, method.tokenizer, marked)) if windows else None,
        growth=growth,
        evidence=Evidence(decoy_zs=zs),
    )


def _pictures(
    so_far: Mapping[int, Weighing], keys: KeySet, decoys: int
) -> tuple[tuple[Point, ...], tuple[float, ...]]:
    """Of the text from its start under the strongest keys, uncorrected; and of the whole under decoys."""
    growth = []
    for tokens, weighing in so_far.items():
        by_shape = {one.spec.shape: one for one in weighing.replies}
        weights = settle([by_shape[key.spec.shape] for key in keys])
        [result] = score_settled(weights, [keys])
        growth.append(Point(tokens=tokens, z=result.z, log10_p=result.log10_p))
    return tuple(growth), tuple(round(z, 2) for z in decoy_zs(weights, decoys))
