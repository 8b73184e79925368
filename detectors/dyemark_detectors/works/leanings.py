"""Prompts and weights for sealed works. They treat both twins alike, and never see which was published."""

import hashlib
import math
from collections.abc import Mapping
from itertools import zip_longest
from typing import NamedTuple

from dyemark.transcripts import Reply
from dyemark.twins import Pair, Twins
from dyemark_detectors.works import continuations
from dyemark_detectors.works.words import words

REPLY_TOKENS = 12


class Question(NamedTuple):
    seal: str
    number: int
    prefix: str
    """Up to where the twins part. Neither is ever sent."""
    endings: tuple[str, str]


def _question(seal: str, number: int, pair: Pair) -> Question:
    shared = next(i for i, (a, b) in enumerate(zip_longest(*pair.twins)) if a != b)
    while shared and any(twin[shared - 1 : shared + 1].isalnum() for twin in pair.twins):
        shared -= 1
    first, second = (twin[shared:] for twin in pair.twins)
    return Question(seal, number, (pair.context + pair.twins[0][:shared]).strip(), (first, second))


def questions(sealed: Mapping[str, Twins], most: int) -> list[Question]:
    """In an order that mixes the works."""
    every = [_question(seal, *one) for seal, twins in sealed.items() for one in enumerate(twins.pairs)]
    return sorted(every, key=lambda one: hashlib.sha256(one.prefix.encode()).digest())[:most]


def leaning(question: Question, reply: Reply) -> float:
    """From −1, if the suspect goes on with the first twin, to 1 for the second."""
    endings = [words(ending) for ending in question.endings]
    text = continuations.read(reply, question.prefix).text
    if reply.alternatives and text == reply.text and (odds := _log_odds(reply.alternatives, endings)):
        return math.tanh(odds / 2)
    first, second = (words(text)[: len(ending)] == ending for ending in endings)
    return float(second - first)


def _log_odds(alternatives: Mapping[str, float], endings: list[list[str]]) -> float:
    """A twin that is not among the likeliest first tokens counts as the least of them."""
    firsts, best = ["".join(ending[:1]) for ending in endings], [min(alternatives.values())] * 2
    for token, logprob in alternatives.items():
        piece = "".join(words(token))
        fitting = [i for i in (0, 1) if firsts[i] == piece] or [
            i for i in (0, 1) if len(piece) > 1 and firsts[i].startswith(piece)
        ]
        if piece and len(fitting) == 1:
            best[fitting[0]] = max(best[fitting[0]], logprob)
    return best[1] - best[0]
