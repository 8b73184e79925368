"""What was promised about a key, and what was added to that promise later (docs/evidence.md)."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from dyemark.findings import now
from dyemark.keys import SEED_BYTES, Key, pledged
from dyemark.marks import AnySpec, Plan, Record
from dyemark.twins import Twins

Kind = Literal["pledge", "nonce", "plan", "timestamp", "disclosure"]
Seed = Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * SEED_BYTES}}}$")]


class Amendment(Record):
    """Stored once for each key, kind, commitment and party, and never changed."""

    key: str
    kind: Kind
    at: AwareDatetime = Field(default_factory=now)
    commitment: str = ""
    """The one that a pledge or a later plan makes, or that a timestamp dates."""
    plan: Plan | None = None
    party: str = Field("", max_length=300)
    """Who gave the nonce or the timestamp."""
    token: str | None = None
    """An RFC 3161 response, in hexadecimal."""


class Committed(Record):
    """A key or a seal, as an outsider may know it."""

    spec: AnySpec
    plan: Plan
    commitment: str
    created_at: AwareDatetime
    amendments: tuple[Amendment, ...] = ()

    def amended(self, kind: Kind) -> list[Amendment]:
        return [one for one in self.amendments if one.kind == kind]


class Disclosure(Record):
    """The file that hands over one key."""

    format: Literal[1] = 1
    spec: AnySpec
    seed: Seed = Field(repr=False)
    pledged_seed: Seed | None = Field(None, repr=False)
    """Of a key with a nonce."""
    twins: Twins | None = Field(None, repr=False)
    """Of a seal."""
    signer: str
    disclosed_at: AwareDatetime

    @property
    def key(self) -> Key:
        return Key(self.spec, bytes.fromhex(self.seed))

    @property
    def pledged_key(self) -> Key:
        return Key(pledged(self.spec), bytes.fromhex(self.pledged_seed or ""))
