"""The places in a manuscript where a key chooses between two wordings. Which it chose is not here."""

from dyemark.marks import Record


class Pair(Record):
    start: int
    end: int
    """What is replaced, in the manuscript's prose."""
    context: str
    """What every copy says from the pair before up to this one, with any canary."""
    canary: str | None = None
    twins: tuple[str, str]
    """The key's bit 1 publishes the second."""
    after: str
    """What every copy says next."""


class Twins(Record):
    manuscript: str
    """The SHA-256 of its prose."""
    pairs: tuple[Pair, ...]
