"""Which passages a probe sends, and which are kept back to fit the shadow."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from dyemark.models.tokenizer import Tokenizer
from dyemark.settings import Works
from dyemark.works import Work
from dyemark_detectors.works.excerpts import Excerpt, cut
from dyemark_detectors.works.withholding import SealedPlaces
from dyemark_detectors.works.words import runs, words

THRESHOLD = 1e-3
SHADOW_WORKS = 12
MIN_CONTROLS = 10
"""To test against, besides the shadow's."""

_SHADOW_TOKENS = 1024
"""Of each work."""


def controls_needed(protected: int) -> int:
    """To test against: with fewer, no order of the works is rare enough."""
    return next(n for n in count(MIN_CONTROLS) if math.comb(n + protected, n) * THRESHOLD >= 1)


@dataclass(frozen=True)
class Selection:
    works: dict[str, Work]
    """Those that are sent, by ID."""
    passages: list[Excerpt]
    """In an order that mixes the works, so that an outage hits both kinds alike."""
    shadow: list[Excerpt]
    lacking: int
    """Controls that must be added before a verdict is possible."""


def _spread(passages: Sequence[Excerpt], most: int) -> list[Excerpt]:
    taken = min(most, len(passages))
    return [passages[(2 * i + 1) * len(passages) // (2 * taken)] for i in range(taken)]


def select(
    works: Sequence[Work], text_of: Callable[[str], str], sealed: SealedPlaces, settings: Works, seed: str
) -> Selection:
    """Nothing unpublished or sealed is selected, even as a quotation. `seed` draws the sample."""
    tokenizer = Tokenizer(settings.base)

    drafts = (runs(words(text_of(work.id))) for work in works if not work.published)
    unpublished = {one for hashes in drafts for one in hashes.tolist()}

    def withheld(passage: Excerpt) -> bool:
        return bool(sealed.found_in(passage.text)) or not unpublished.isdisjoint(
            runs(words(passage.text)).tolist()
        )

    def mixed(name: str) -> bytes:
        return hashlib.sha256(f"{seed}\n{name}".encode()).digest()

    def usable(candidates: Sequence[Work]) -> Iterator[tuple[Work, list[Excerpt]]]:
        for work in candidates:
            if work.published and not work.sealed and not sealed.seal_of(text := text_of(work.id)):
                passages = cut(work.id, text, tokenizer, settings.passage_tokens, settings.prefix_ratio)
                if passages := [one for one in passages if not withheld(one)]:
                    yield work, passages

    controls = sorted((work for work in works if work.role == "control"), key=lambda work: work.id)
    fitted = dict(islice(usable(controls), SHADOW_WORKS))
    rest = sorted((work for work in works if work not in fitted), key=lambda work: mixed(work.id))
    protected = _sample(
        usable([work for work in rest if work.role == "protected"]), settings.sample, settings
    )
    needed = controls_needed(len(protected) or 1)
    tested = _sample(
        usable([work for work in rest if work.role == "control"]), max(needed, settings.sample), settings
    )
    sent = protected | tested if protected and tested else {}
    return Selection(
        works={work.id: work for work in protected | tested},
        passages=sorted((one for own in sent.values() for one in own), key=lambda one: mixed(one.text)),
        shadow=[
            one for own in fitted.values() for one in _spread(own, _SHADOW_TOKENS // settings.passage_tokens)
        ],
        lacking=max(0, SHADOW_WORKS + needed - len(fitted) - len(tested)),
    )


def _sample(
    usable: Iterator[tuple[Work, list[Excerpt]]], most: int, settings: Works
) -> dict[Work, list[Excerpt]]:
    return {work: _spread(passages, settings.passages) for work, passages in islice(usable, most)}
