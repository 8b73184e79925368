"""Cutting a work into passages, each a prefix to send and the rest to compare with (TRIDENT, section 3.2)."""

from dataclasses import dataclass

from dyemark.models.tokenizer import Tokenizer

_LONGEST_WORD = 6
"""In tokens. A cut moves back at most this far to fall between words."""


@dataclass(frozen=True)
class Excerpt:
    work: str
    prefix: str
    rest: str
    rest_tokens: int

    @property
    def text(self) -> str:
        return self.prefix + self.rest


def cut(work: str, text: str, tokenizer: Tokenizer, length: int, ratio: float) -> list[Excerpt]:
    """Passages of `length` tokens, end to end. The first `ratio` of each is its prefix."""
    starts = [start for start, _ in tokenizer.backend.encode(text, add_special_tokens=False).offsets]
    starts.append(len(text))

    def place(token: int, earliest: int) -> int:
        for at in (starts[one] for one in range(token, max(earliest, token - _LONGEST_WORD) - 1, -1)):
            if at in (0, len(text)) or text[at].isspace():
                return int(at)
            if text[at - 1].isspace():
                return int(at - 1)
        return int(starts[token])

    given, excerpts = min(max(1, round(length * ratio)), length - 1), []
    for first in range(0, len(starts) - length, length):
        start, end = place(first, 0), place(first + length, first + given + 1)
        middle = place(first + given, first + 1)
        excerpts.append(Excerpt(work, text[start:middle].lstrip(), text[middle:end], length - given))
    return excerpts
