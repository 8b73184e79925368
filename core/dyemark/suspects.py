"""An endpoint that we probe, and how."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dyemark.endpoints import Url, Variable
from dyemark.marks import Record
from dyemark.numerals import UNGROUPED, Count, Quantity
from dyemark.schedules import Schedule

FALSE_ALARMS, MOST_FALSE_ALARMS = 1e-4, 0.5
"""A yearly budget: the default, and the largest."""

Method = Literal["marks", "signatures", "works"]
Provider = Literal["anthropic", "azure", "deepseek", "gemini", "openai", "openrouter"]
Source = Literal["settings", "cli", "api"]
State = Literal["active", "paused", "removed"]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _plain(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError("use up to 64 letters, digits, dots, dashes or underscores, such as acme-chat")
    return name


def _model(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > 300:
        raise ValueError("write the model's name as its API spells it")
    return name.strip()


Name = Annotated[str, AfterValidator(_plain)]


class Probing(Record):
    tokens: Count = Field(20_000, ge=1, le=10_000_000)
    reply_tokens: Count = Field(256, ge=1, le=32_768)
    temperature: float = Field(1.0, ge=0, le=2)
    concurrency: Count = Field(16, ge=1, le=256)
    method: Literal["residual", "counts"] = "residual"
    pool: str | None = None
    domains: tuple[str, ...] = ()


class Prices(Record):
    """For a million tokens."""

    input: Amount
    output: Amount

    def of(self, prompt_tokens: int, reply_tokens: int) -> float:
        return (self.input * prompt_tokens + self.output * reply_tokens) / 1e6


class Suspect(Record):
    """docs/watching.md describes each field."""

    name: Name
    model: Annotated[str, AfterValidator(_model)]
    """With a URL, the endpoint's own name for the model; without, LiteLLM's `provider/model`."""
    url: Url | None = None
    provider: Provider | None = None
    style: Literal["chat", "completion"] = "chat"
    api_key_env: Variable | None = None
    api_key_file: str | None = None
    schedule: Schedule = "weekly"
    methods: tuple[Method, ...] = Field(("marks", "signatures"), min_length=1)
    concurrency: Annotated[int | None, UNGROUPED] = Field(None, ge=1, le=256)
    calls_per_minute: Annotated[float | None, UNGROUPED] = Field(None, ge=0.1, allow_inf_nan=False)
    timeout_seconds: Quantity = Field(300, gt=0, le=3600)
    reasoning_tokens: Count = Field(0, ge=0, le=100_000)
    monthly_tokens: Count = Field(1_000_000, ge=1, le=10**12)
    monthly_money: Annotated[Amount | None, UNGROUPED] = None
    prices: Prices | None = None
    false_alarms: float = Field(FALSE_ALARMS, ge=1e-12, le=MOST_FALSE_ALARMS)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.api_key_env and self.api_key_file:
            raise ValueError("give api_key_env or api_key_file, not both")
        if self.provider and not self.url:
            raise ValueError("provider says how a url speaks; give one, or write the model as provider/model")
        if self.style == "completion" and (self.provider or not self.url):
            raise ValueError("style: completion takes a url in OpenAI's style, and no provider")
        return self


class Party(Record):
    """Whom a round asked. Its name may later stand for another endpoint."""

    model: str
    url: str | None = None
    style: Literal["chat", "completion"] = "chat"


class Registered(Record):
    suspect: Suspect
    source: Source
    state: State
    added_at: datetime
    served_models: tuple[str, ...] = ()
    """Those that have answered a pulse, the newest last."""
    fault: str | None = None
    """Why the last pulse failed."""
    false_alarms_used: dict[str, float] = Field(default_factory=dict)
    """By pot, in the year before its latest round."""
