"""One occasion of probing a suspect, the looks that it takes, and its share of the false-alarm budget.

Half of a suspect's yearly budget accrues with time to its schedule. The other half is a reserve, for probes
by hand and for new models. docs/watching.md shows why neither can be overdrawn.
"""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, Field

from dyemark.findings import new_id, now
from dyemark.marks import Plan, Record
from dyemark.schedules import last_slot
from dyemark.suspects import Party, Probing, Suspect

Cause = Literal["schedule", "new model", "retry", "request", "hand", "pulse"]
"""A `request` asks the watcher for a round. One by `hand` is taken by the command itself."""

YEAR = timedelta(days=365)
POTS = ("schedule", "reserve")
RESERVE_ROUNDS = 50

_LONGEST_GAP = timedelta(days=31)


class Round(Record):
    id: str = Field(default_factory=new_id)
    suspect: str
    party: Party | None = None
    cause: Cause
    slot: AwareDatetime = Field(default_factory=now)
    started_at: AwareDatetime = Field(default_factory=now)
    number: int = 0
    """Of a scheduled round, counted from 0. It varies the prompts."""
    share: float = 0.0
    """Of the false-alarm budget. It is used in full, whichever looks are taken."""
    probing: Probing
    attempt: int = 0
    """Goes up when another worker takes over, which stops the one before."""
    finished_at: AwareDatetime | None = None

    @property
    def pot(self) -> str:
        return POTS[self.cause != "schedule"]


class Look(Record):
    """Stored before its first prompt is sent."""

    id: str
    round: str
    started_at: AwareDatetime = Field(default_factory=now)
    method: str
    threshold: float
    """Its part of the round's share; 0 for an uncalibrated method, and for a pulse."""
    plan: Plan
    probing: Probing
    follows: tuple[str, ...] = ()
    """Earlier looks, whose replies are tested with its own, and whose prompts it leaves out."""


class Step(Record):
    """What the watcher did, and why."""

    round: str
    name: str
    at: AwareDatetime = Field(default_factory=now)
    reason: str


def pot_size(suspect: Suspect) -> float:
    return suspect.false_alarms / len(POTS)


def reserve_share(suspect: Suspect) -> float:
    return pot_size(suspect) / RESERVE_ROUNDS


def largest_share(cause: Cause, false_alarms: float) -> float:
    """That such a round can get of this budget."""
    part = _LONGEST_GAP / (YEAR + 2 * _LONGEST_GAP) if cause == "schedule" else 1 / RESERVE_ROUNDS
    return false_alarms / len(POTS) * part * (1 + 1e-9)


def scheduled_share(suspect: Suspect, slot: datetime, last: datetime | None) -> float:
    """In proportion to the time since the slot before, or since the `last` that any schedule used."""
    before = last_slot(suspect.schedule, slot - timedelta(seconds=1))
    gap = min(slot - max(before, last or before), _LONGEST_GAP)
    return pot_size(suspect) * gap / (YEAR + 2 * _LONGEST_GAP)
