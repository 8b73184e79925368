"""`check`: did our model write this text, which passages of it, and for which customer?

These are up to three families of tests. Each is corrected for its size, and they share the threshold.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count, islice

from dyemark.findings import Customer, Finding, decide
from dyemark.keys import Key
from dyemark.transcripts import Transcript
from dyemark_detectors import passages
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import Score, least, score_each
from dyemark_detectors.weighing import Part, Weigher
from dyemark_detectors.windows import text_tokens

_HOPELESS_Z = 2.5
"""Among many tests, one below this gets p = 1 and no exact tail, which can only lose a detection."""

KeySet = Sequence[Key]


def _best(results: Sequence[tuple[KeySet, Score]]) -> tuple[KeySet, Score]:
    return results[least([score for _, score in results])]


def _strongest(part: Part, key_sets: Sequence[KeySet], least_z: float) -> tuple[KeySet, Score]:
    """Corrected for the number of sets. Keys of one shape share their weights."""
    weights: dict[str, Weights] = {one.spec.shape: one for one in part.weighing().replies}
    alike = defaultdict(list)
    for keys in key_sets:
        alike[tuple(key.spec.shape for key in keys)].append(keys)
    scores = [
        score
        for shapes, own in alike.items()
        for score in score_each([weights[s] for s in shapes], own, least_z)
    ]
    keys, score = _best(list(zip(chain(*alike.values()), scores, strict=True)))
    return keys, score.among(len(key_sets))


def attribute(
    method: Weigher, text: Transcript, house: Sequence[KeySet], customers: Mapping[Key, str], threshold: float
) -> Finding:
    """`house` holds the sets of keys that may have marked one reply together."""
    keys = {key for own in house for key in own} | customers.keys()
    specs = list({key.spec.shape: key.spec for key in keys}.values())
    tokens = sum(len(text_tokens(method.tokenizer, piece.reply)) for piece in text)
    windows = passages.count_windows(tokens) if house else 0
    families = bool(house) + bool(windows) + bool(customers)

    whole, found, marked = method.join((), specs), method.join((), specs), {}
    best_windows: list[tuple[KeySet, Score]] = []
    parts = method.parts(method.windows(text), specs, count(passages.BLOCK, passages.BLOCK))
    while chapter := [part for part in islice(parts, passages.CHAPTER) if part.tokens]:
        if windows:

            def test(blocks: Sequence[int], chapter: list[Part] = chapter) -> Score:
                own, score = _strongest(method.join((chapter[i] for i in blocks), specs), house, _HOPELESS_Z)
                best_windows.append((own, score.among(windows * families)))
                return best_windows[-1][1]

            for block, score in passages.search(len(chapter), test, threshold).items():
                marked[whole.tokens // passages.BLOCK + block] = score
                found.absorb(chapter[block])
            best_windows[:] = [_best(best_windows)]
        whole.absorb(method.join(chapter, specs))

    results, customer = best_windows, None
    if house:
        own, score = _strongest(whole, house, float("-inf"))
        results.insert(0, (own, score.among(families)))
    if customers:
        # House keys are independent of the customers', so they may choose the passages that are read.
        singles = [[key] for key in customers]
        tries = [_strongest(part, singles, _HOPELESS_Z) for part in (whole, found) if part is whole or marked]
        [key], score = _best(tries)
        results.append(([key], score := score.among(len(tries) * families)))
        if score.p_value <= threshold:
            customer = Customer(
                name=customers[key], key=key.spec.id, p_value=score.p_value, log10_p=score.log10_p
            )
    own, score = _best(results)
    significant = [keys for keys, one in results if one.p_value <= threshold]
    shown = [key.spec.id for keys in significant or [results[0][0] if house else own] for key in keys]
    verdict, reason = decide(score.p_value <= threshold, whole.tokens)
    return Finding(
        origin="check",
        verdict=verdict,
        reason=reason,
        method=method.name,
        calibrated=True,
        key="+".join(dict.fromkeys(shown)),
        reference=method.reference,
        tokens=whole.tokens,
        z=score.z,
        p_value=score.p_value,
        log10_p=score.log10_p,
        threshold=threshold,
        keys_tried=len(keys),
        customer=customer,
        passages=tuple(passages.locate(text, method.tokenizer, marked)) if windows else None,
    )
