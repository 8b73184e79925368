"""A text of the company's, or a control of like kind."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from dyemark.findings import now
from dyemark.marks import Record

MIN_TOKENS = 128


class Work(Record):
    id: str
    """A digest of its words."""
    name: str
    role: Literal["protected", "control"] = "protected"
    published: bool = True
    sealed: bool = False
    """Then its text is not kept, and its ID is its seal's."""
    tokens: int
    added_at: datetime = Field(default_factory=now)
