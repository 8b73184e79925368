"""LIDet beside us. Its candidates are the arena's prompts, and its anchors two of the innocent models."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from benchmarks.harness import public_data
from benchmarks.zoo.harvests import teacher
from benchmarks.zoo.recipes import LIDET
from dyemark.keys import Key, decoy
from dyemark.transcripts import Exchange, TranscriptFile
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import score
from dyemark_detectors.tokens import lidet
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import text_tokens

ANCHORS = ("llama-2-70b-chat", "mistral-7b-instruct-v0.1")
DRAWS = 200

_STOPS = [round(50 * 2 ** (step / 4)) for step in range(35)]


@cache
def _anchors() -> list[dict[str, str]]:
    files = (TranscriptFile(public_data(f"innocent/{name}.jsonl")) for name in ANCHORS)
    return [{one.prompt: one.reply for one in file} for file in files]


def _method() -> lidet.Lidet:
    return lidet.Lidet(teacher().tokenizer, lambda asked: [[one[p] for one in _anchors()] for p in asked])


def candidates() -> list[str]:
    return list(_anchors()[0])


def prompts(key: Key) -> list[str]:
    return _method().rank(candidates(), key)


def false_accusations(transcript: Sequence[Exchange], name: str) -> dict[str, int] | None:
    """Under its own threshold. An anchor is not tested against itself."""
    if name in ANCHORS:
        return None
    key = decoy(LIDET.key_spec("", teacher().tokenizer.fingerprint))
    finding = _method().judge(transcript, [key], DRAWS, origin="audit")
    return {"draws": DRAWS, "accused": finding.decoys_detected or 0}


def _calibrated(transcript: Sequence[Exchange], key: Key, tokens: int) -> float:
    """z − z_th is a sum of bits, each weighted by its token's frequency less that among the anchors.

    So its exact tail is what ever more decoy keys would give.
    """
    tokenizer, own, theirs = teacher().tokenizer, list[int](), list[int]()
    for one in transcript:
        if len(own) < tokens:
            own += text_tokens(tokenizer, one.reply)
            theirs += [token for anchor in _anchors() for token in text_tokens(tokenizer, anchor[one.prompt])]
    suspect, anchors = (np.bincount(x, minlength=tokenizer.size) / len(x) for x in (own[:tokens], theirs))
    cells = np.arange(tokenizer.size, dtype=np.uint32)
    return score([Weights(key.spec, 0 * cells, cells, suspect - anchors)], [key]).p_value


def _reached(chances: Iterable[tuple[int, float]], threshold: float) -> int | None:
    return next((tokens for tokens, chance in chances if chance <= threshold), None)


def race(
    method: Weigher, ours: Sequence[Exchange], theirs: Sequence[Exchange], key: Key, threshold: float
) -> dict[str, Any]:
    """After how many tokens each first reaches the threshold, if ever; and LIDet's own verdict."""
    weighings = method.weigh(ours, [key.spec], _STOPS)
    published = _method().judge(theirs, [key], 0, origin="audit")
    stops = [*(stop for stop in _STOPS if stop < published.tokens), published.tokens]
    return {
        "our_tokens": _reached(
            ((one.tokens, score(one.replies, [key]).p_value) for one in weighings), threshold
        ),
        "lidet_tokens": _reached(((stop, _calibrated(theirs, key, stop)) for stop in stops), threshold),
        "lidet": published.model_dump(include={"verdict", "z", "threshold", "tokens"}),
    }
