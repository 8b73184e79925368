"""Proposing twins for a manuscript: equal wordings, and canaries. No key is seen here."""

import random
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Self

import regex
from pydantic import AfterValidator, model_validator

from dyemark.marks import Record
from dyemark.transcripts import Text
from dyemark_detectors.works.words import words

GAP_WORDS = 16
"""Between proposed pairs. A prompt is the text since the pair before, and needs enough to be known by."""

_SHOWN = 80
_SYLLABLES = "bar cal dor fen gal hal jor kel lin mar nor pel quin ros sel tam ul ver wen yar zel".split()  # noqa: SIM905
_THINGS = "archive ferry garden inn lantern library mill orchard quarry school tower workshop".split()  # noqa: SIM905
_NAMES = (  # noqa: SIM905
    "Amber Anchor Arrow Badger Bell Birch Comet Copper Crow Dawn Eagle Ember Falcon Fox Harp Hawk Iris Ivy "
    "Jade Lark Lion Maple Moon Oak Otter Pearl Pine Raven River Robin Rose Silver Star Stone Swan Tiger Wolf"
).split()


def _wording(text: str) -> str:
    if not words(text) or not text.isprintable() or len(text) > 200:
        raise ValueError("a twin is a few words on one line; rewrite it")
    return text.strip()


Wording = Annotated[Text, AfterValidator(_wording)]


class Proposal(Record):
    """A line of the file that the author approves."""

    before: Text
    """The text that leads up to the place, and by which it is found."""
    canary: Wording | None = None
    """A sentence to insert, which a twin ends. Without one, the first twin is what the manuscript says."""
    twins: tuple[Wording, Wording]
    after: Text = ""
    """Only for the author to read."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        first, second = sorted(map(words, self.twins), key=len)
        if first == second[: len(first)]:
            raise ValueError("twins: one begins with the other's words, so a reply can't tell them apart")
        return self


@cache
def _wordings() -> tuple[dict[str, str], re.Pattern[str]]:
    others: dict[str, str] = {}
    for line in Path(__file__).with_name("wordings.txt").read_text("utf-8").splitlines()[1:]:
        first, sign, second = re.split(" ([=|]) ", line)
        others |= {first.lower(): second} | ({second.lower(): first} if sign == "=" else {})
    spellings = "|".join(re.escape(one).replace("'", "['’]") for one in sorted(others, key=len, reverse=True))
    # Not in a compound, a name or an address, and not where a clause ends.
    return others, re.compile(rf"(?<![\w'’/@.#-])({spellings})(?= \w)", re.IGNORECASE)


def equal_wordings(text: str) -> Iterator[tuple[int, Proposal]]:
    """Each with its place in the text."""
    others, pattern = _wordings()
    apostrophe, last = max("'’", key=text.count), 0
    for found in pattern.finditer(text):
        written, start, end = found[0], found.start(), found.end()
        other = others.get(written.lower().replace("’", "'"), "").replace("'", apostrophe)
        opens = re.search(r"(^|[.!?:\n])\W*$", text[max(0, start - 6) : start])
        # "Don't you" can't become "Do not you", and a capital inside a sentence belongs to a name.
        inverted = written.lower().endswith(("n't", "n’t")) and (
            opens or re.match(r" (I|you|he|she|it|we|they|there|that)\b", text[end : end + 7])
        )
        named = written[0].isupper() and not opens and not re.match(r"I\b", written)
        an_article = re.search(r"\ban? $", text[max(0, start - 4) : start], re.IGNORECASE) and (
            (written[0].lower() in "aeiou") != (other[:1] in "aeiou")
        )
        unfit = inverted or named or an_article or written[1:].isupper()
        if other and not unfit and len(words(text[max(last, start - 1000) : start])) >= GAP_WORDS:
            last, other = end, other[0].upper() + other[1:] if written[0].isupper() else other
            yield start, _proposal(text, start, end, twins=(written, other))


def canaries(text: str, count: int, chance: random.Random) -> Iterator[tuple[int, Proposal]]:
    """Made-up facts for the ends of paragraphs, each with its place."""
    ends = [
        found.end()
        for found in regex.finditer(r"(?m)^.*\p{Sentence_Terminal}$", text)
        if len(words(found[0])) >= GAP_WORDS
    ]
    for end in sorted(chance.sample(ends, min(count, len(ends)))):
        town = "".join(chance.sample(_SYLLABLES, 3)).title()
        sentence = f"The old {chance.choice(_THINGS)} at {town} is known as the"
        yield end, _proposal(text, end, end, canary=sentence, twins=chance.sample(_NAMES, 2))


def _proposal(text: str, start: int, end: int, **fields: object) -> Proposal:
    around = {"before": text[max(0, start - _SHOWN) : start], "after": text[end : end + _SHOWN // 2]}
    return Proposal.model_validate(around | fields)
