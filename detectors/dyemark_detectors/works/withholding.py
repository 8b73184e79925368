"""Knowing a sealed work's text wherever it turns up, by the words on either side of each pair."""

from collections import Counter
from collections.abc import Mapping

from dyemark.twins import Twins
from dyemark_detectors.works.words import RUN, runs, words


class SealedPlaces:
    def __init__(self, sealed: Mapping[str, Twins]) -> None:
        """By seal."""
        self._seals: dict[int, str] = {}
        self._sizes: Counter[str] = Counter()
        self._digests: dict[str, str] = {}
        for seal, twins in sealed.items():
            self.add(seal, twins)

    def add(self, seal: str, twins: Twins) -> None:
        sides = (
            side for pair in twins.pairs for side in (words(pair.context)[-RUN:], words(pair.after)[:RUN])
        )
        own = {one: seal for side in sides for one in runs(side).tolist()}
        self._seals |= own
        self._sizes[seal], self._digests[twins.manuscript] = len(own), seal

    def found_in(self, text: str) -> Counter[str]:
        """How many of each seal's places."""
        hashes = set(runs(words(text)).tolist()) if self._seals else ()
        return Counter(self._seals[one] for one in hashes if one in self._seals)

    def seal_of(self, text: str, digest: str = "") -> str | None:
        """The seal whose work this text is or holds, even after editing. A shared notice is not enough."""
        likely = (seal for seal, count in self.found_in(text).most_common() if 4 * count >= self._sizes[seal])
        return self._digests.get(digest) or next(likely, None)
