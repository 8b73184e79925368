"""The record in which every detector ends."""

import secrets
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime, Field

from dyemark.marks import AnySpec, Record

Verdict = Literal["detected", "not_detected", "inconclusive"]
Reason = Literal[
    "too little text",
    "too few controls",
    "controls unlike works",
    "prompts marked",
    "refused",
    "budget spent",
    "endpoint down",
    "our fault",
]
Origin = Literal["probe", "audit", "check", "trace", "drill"]

MIN_TOKENS = 300
"""With less text than this, finding nothing says nothing."""


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return secrets.token_hex(8)


class Point(Record):
    """The evidence after so many tokens. Only a finding's last point is a test; the others illustrate."""

    tokens: int
    z: float
    log10_p: float


class Customer(Record):
    """Whose key the text carries. That names an account, not a culprit."""

    name: str
    key: str
    p_value: float
    log10_p: float
    """Like `p_value`, corrected for the number of customers' keys."""


class Passage(Record):
    """A stretch of a document that carries the mark. Lines and tokens count from 1."""

    first_line: int
    last_line: int
    first_token: int
    last_token: int
    p_value: float
    log10_p: float
    """Like `p_value`, of its strongest window, and corrected for the number of windows and keys."""
    excerpt: str | None = None
    """Its first and last words. They are never stored."""


class Rank(Record):
    """Where a work stands among the controls. No one work's chance can go below 1 / `of`."""

    work: str
    name: str
    score: float
    rank: int
    """1 if it is above every control."""
    of: int
    passages: int
    """Those that were answered."""
    flagged: int
    """Those above the method's threshold."""


class Likeness(Record):
    """A passage beside the suspect's continuation of it."""

    work: str
    name: str
    prefix: str
    ours: str
    theirs: str
    bleu: float


class Comparison(Record):
    """Protected works against control works."""

    works: tuple[Rank, ...]
    """The highest score first."""
    controls: int
    auc: float
    blind_auc: float | None
    """Of a classifier that never asks the suspect. Well above ½, the controls are of another kind."""
    missing: dict[str, int]
    """Passages without a usable reply, by cause."""
    closest: tuple[Likeness, ...]
    importances: dict[str, float]

    @property
    def unlike(self) -> bool:
        """Whether the controls can be told from our works without any model."""
        return (self.blind_auc or 0) >= 0.7


class Cells(Record):
    """The whole-number weights that met one key."""

    spec: AnySpec
    packed: str
    """In Base64; `Weights.pack` gives the layout."""


class Evidence(Record):
    """What a report and a bundle need beyond the finding. For a `check` it holds nothing of the text."""

    layers: tuple[Cells, ...] = ()
    decoy_zs: tuple[float, ...] = ()
    """Where no weights are kept to compute them from."""
    transcript: str | None = None
    """Its digest."""
    frame: tuple[list[int], list[int]] = ([], [])
    file: str | None = None
    """Where an audit's transcript was. Its text is not stored."""


class Finding(Record):
    """`detected` means that the text depends on our secret, and no more than that.

    If the method is not `calibrated`, it means only that the method's score was above its threshold.
    """

    id: str = Field(default_factory=new_id)
    created_at: AwareDatetime = Field(default_factory=now)
    origin: Origin
    suspect: str | None = None
    round: str | None = None
    look: str | None = None
    verdict: Verdict
    reason: Reason | None = None
    detail: str | None = None
    """More about the reason, with its remedy."""
    method: str
    calibrated: bool
    key: str
    """The key's ID; the IDs of layered keys are joined with "+"."""
    reference: str | None = None
    tokens: int
    z: float | None = None
    p_value: float | None = None
    log10_p: float | None = None
    threshold: float
    """A bound on `p_value`; for a method without one, the z to exceed."""
    keys_tried: int | None = Field(None, ge=1)
    customers: tuple[Customer, ...] = ()
    """The strongest first. With several, nothing says which passage is whose."""
    passages: tuple[Passage, ...] | None = None
    """None where the text was not searched, as when it is short."""
    comparison: Comparison | None = None
    pairs: int | None = None
    """Of sealed works: the pairs for which the suspect favoured one twin."""
    growth: tuple[Point, ...] = ()
    decoy_p_values: tuple[float, ...] | None = None
    decoys_detected: int | None = None
    evidence: Evidence | None = Field(None, exclude=True, repr=False)
    """On its way to the store, which keeps it apart."""


def decide(significant: bool, tokens: int) -> tuple[Verdict, Reason | None]:
    if significant:
        return "detected", None
    return ("not_detected", None) if tokens >= MIN_TOKENS else ("inconclusive", "too little text")
