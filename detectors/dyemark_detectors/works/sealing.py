"""From a manuscript to approved twins, and from those to the copy to publish."""

import random
import re
from collections.abc import Iterable, Sequence

from dyemark.errors import InputError
from dyemark.twins import Pair, Twins
from dyemark_detectors.works.manuscripts import Edit, Manuscript
from dyemark_detectors.works.proposals import GAP_WORDS, Proposal, canaries, equal_wordings
from dyemark_detectors.works.withholding import SealedPlaces
from dyemark_detectors.works.words import RUN, words

_CONTEXT_CHARACTERS = 600
_AFTER_CHARACTERS = 200


def _end(start: int, proposal: Proposal) -> int:
    return start if proposal.canary else start + len(proposal.twins[0])


def _context(text: str, last: int, start: int) -> str:
    return (
        text[last:start]
        if start - last <= _CONTEXT_CHARACTERS
        else re.sub(r"\A\S{0,40}\s", "", text[start - _CONTEXT_CHARACTERS : start])
    )


def _quotes(text: str, start: int, end: int, sealed: SealedPlaces) -> bool:
    """Then the pair's prompt could hold another key's choice."""
    return bool(
        sealed.found_in(
            text[max(0, start - _CONTEXT_CHARACTERS - _AFTER_CHARACTERS) : end + _AFTER_CHARACTERS]
        )
    )


def propose(manuscript: Manuscript, canary_count: int, sealed: SealedPlaces) -> list[Proposal]:
    text, last, proposals = manuscript.text, 0, []
    made_up = canaries(text, canary_count, random.Random(manuscript.digest))
    for start, proposal in sorted([*equal_wordings(text), *made_up], key=lambda found: found[0]):
        end, context = _end(start, proposal), _context(text, last, start)
        roomy = proposal.canary or len(words(context)) >= GAP_WORDS
        quoted = _quotes(text, start, end, sealed)
        if roomy and not quoted and manuscript.locate(start, end) and _find(text, proposal) == [start]:
            proposals.append(proposal)
            last = end
    return proposals


def _find(text: str, proposal: Proposal) -> list[int]:
    """Its first two places."""
    sought = proposal.before + ("" if proposal.canary else proposal.twins[0])
    first = text.find(sought)
    places = [first, text.find(sought, first + 1)]
    return [place + len(proposal.before) for place in places if place >= 0]


def approve(
    manuscript: Manuscript, proposals: Iterable[Proposal], sealed: SealedPlaces, source: str
) -> Twins:
    """`source` names the proposals' file."""
    text, placed = manuscript.text, []
    for number, proposal in enumerate(proposals, start=1):
        if len(places := _find(text, proposal)) != 1:
            cause = (
                "is in the manuscript twice; lengthen it"
                if places
                else "is not in the manuscript; correct it"
            )
            raise InputError(f"{source}: pair {number}: `before`, with the first twin, {cause}")
        placed.append((places[0], _end(places[0], proposal), number, proposal))
    if not placed:
        raise InputError(f"{source}: holds no pair; write some, or delete it and propose --canaries")
    placed.sort(key=lambda one: one[:3])
    pairs, last = [], 0
    for (start, end, number, proposal), following in zip(
        placed, [*(one[0] for one in placed[1:]), len(text)], strict=True
    ):
        context = _context(text, last, start) + (f" {proposal.canary} " if proposal.canary else "")
        faults = {
            f"fewer than {RUN} words come before it, since the last pair": start < last
            or len(words(context)) < RUN,
            "markup or a line break runs through it": not manuscript.locate(start, end),
            "it follows text from another sealed work": _quotes(text, start, end, sealed),
        }
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            raise InputError(f"{source}: pair {number}: {fault}; remove it")
        after, last = text[end : min(following, end + _AFTER_CHARACTERS)], end
        pairs.append(
            Pair(
                start=start,
                end=end,
                context=context,
                canary=proposal.canary,
                twins=proposal.twins,
                after=after,
            )
        )
    return Twins(manuscript=manuscript.digest, pairs=tuple(pairs))


def copy_to_publish(manuscript: Manuscript, twins: Twins, bits: Sequence[bool]) -> bytes:
    edits = []
    for pair, bit in zip(twins.pairs, bits, strict=True):
        chosen = pair.twins[bit]
        edits.append(Edit(pair.start, pair.end, f" {pair.canary} {chosen}." if pair.canary else chosen))
    return manuscript.copy(edits)
