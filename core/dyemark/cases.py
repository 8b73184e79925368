"""All that is known about one finding, but for its replies and weights. It holds no secret."""

from datetime import datetime

from dyemark.commitments import Committed
from dyemark.findings import Finding
from dyemark.marks import Record
from dyemark.rounds import Look, Round
from dyemark.suspects import Party


class Case(Record):
    finding: Finding
    keys: tuple[Committed, ...]
    """In the order of the weights."""
    round: Round | None = None
    looks: tuple[Look, ...] = ()
    """Those whose replies were tested, in order."""
    transcript: str | None = None
    """The digest of what was weighed."""
    frame: tuple[list[int], list[int]] = ([], [])
    """The tokens before and after a prompt, as the reference read them."""
    versions: dict[str, str]

    @property
    def suspect(self) -> Party | None:
        return self.round.party if self.round else None

    @property
    def began(self) -> datetime:
        return self.looks[0].started_at if self.looks else self.finding.created_at
