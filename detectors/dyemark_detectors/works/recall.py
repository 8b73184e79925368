"""Our own measure: for how many words does a model go on rightly, from many places in a passage?

A lightly trained model gets a few words right and then drifts. Over a long continuation, as TRIDENT measures
it, that is lost in the drift.
"""

from dyemark.models.tokenizer import Tokenizer
from dyemark_detectors.works.excerpts import Excerpt, cut
from dyemark_detectors.works.words import words

CUE_TOKENS, REPLY_TOKENS = 23, 8
"""Four fit into the shortest passage, even when its ends have moved to fall between words."""
WORDS = 4


def cues(passage: Excerpt, tokenizer: Tokenizer) -> list[Excerpt]:
    length = CUE_TOKENS + REPLY_TOKENS
    return cut(passage.work, passage.text, tokenizer, length, CUE_TOKENS / length)


def recall(rest: str, written: str) -> float:
    """The share of the first `WORDS` words that come right, up to the first wrong one."""
    own = words(rest)[:WORDS]
    said = words(written)
    right = next((i for i, word in enumerate(own) if said[i : i + 1] != [word]), len(own))
    return right / max(1, len(own))
