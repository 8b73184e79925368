"""An endpoint that we probe, and one planned look at it."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from dyemark.findings import new_id, now
from dyemark.keys import Plan
from dyemark.marks import Record
from dyemark.settings import Probing, Url, Variable


def _plain(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError("use up to 64 letters, digits, dots, dashes or underscores, such as acme-chat")
    return name


class Suspect(Record):
    name: Annotated[str, AfterValidator(_plain)]
    model: str = Field(min_length=1)
    """With a URL, the endpoint's own name for the model; without, LiteLLM's `provider/model`."""
    url: Url | None = None
    api_key_env: Variable | None = None


class Look(Record):
    """Stored before the first prompt is sent, so that a look uses its share of the budget in any case."""

    id: str = Field(default_factory=new_id)
    started_at: datetime = Field(default_factory=now)
    suspect: str
    method: str
    threshold: float
    """This look's share of the suspect's false-alarm budget; 0 for an uncalibrated method."""
    plan: Plan
    probing: Probing
