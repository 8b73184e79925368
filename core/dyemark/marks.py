"""The public side of a mark: its scheme, its key's spec and its strength. Nothing here is secret."""

import json
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

GAMMA_DIGITS = 8
MAX_LAYERS = 4
MIN_COORDINATES = 64
"""With k signed coordinates no p-value can be below 2^−k, and power falls well before that."""
DIRECTIVE_FIELD = "dyemark"
"""Where a request's marks travel, inside its `vllm_xargs`."""
DEPLOYMENT_FLAG = "dyemark"
"""A LiteLLM deployment is protected when its `model_info` sets this."""


@dataclass(frozen=True)
class Scheme:
    contextual: bool
    """Whether a cell is (previous token, token), not the token alone."""
    steers: bool = False
    """Whether a cell is a coordinate of the residual stream, and its bit a sign."""


SCHEMES = {
    "unigram": Scheme(contextual=False),  # Zhao et al., 2024
    "kgw": Scheme(contextual=True),  # Kirchenbauer et al., 2023, with one token of context
    "steering": Scheme(contextual=False, steers=True),  # Ardoin et al., 2026
}


def _known(scheme: str) -> str:
    if scheme not in SCHEMES:
        *others, last = SCHEMES
        raise ValueError(f"no such scheme; write {', '.join(others)} or {last}")
    return scheme


def _dyadic(gamma: float) -> float:
    if not (0 < gamma < 1 and (gamma * 2**GAMMA_DIGITS).is_integer()):
        raise ValueError(f"must be a multiple of 1/{2**GAMMA_DIGITS} between 0 and 1; write 0.25 or 0.5")
    return gamma


SchemeName = Annotated[str, AfterValidator(_known)]
Gamma = Annotated[float, AfterValidator(_dyadic)]
Delta = Annotated[float, Field(gt=0, le=10_000)]


class Record(BaseModel):
    """An immutable record that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def canonical(self) -> bytes:
        """The one spelling of this record that is hashed: JSON with sorted names, no spaces and no nulls."""
        fields = self.model_dump(mode="json", exclude_none=True)
        return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


class Shape(Record):
    """What a layer of the settings and its keys have in common."""

    scheme: SchemeName = "unigram"
    gamma: Gamma = 0.25
    weights: str | None = None
    """Steering only, like the next two: the fingerprint of the model's weights."""
    layer: int | None = Field(None, ge=0)
    coordinates: int | None = Field(None, ge=MIN_COORDINATES)

    @model_validator(mode="before")
    @classmethod
    def _fair_signs(cls, fields: Any) -> Any:
        steering = isinstance(fields, dict) and fields.get("scheme") == "steering"
        return {"gamma": 0.5, **fields} if steering else fields

    @model_validator(mode="after")
    def _complete(self) -> Self:
        site = self.weights, self.layer, self.coordinates
        if self.steers and (None in site or self.gamma != 0.5):
            raise ValueError(
                "steering takes weights, layer and coordinates, and no gamma; "
                "write what `dyemark calibrate --scheme steering` prints"
            )
        if not self.steers and site != (None, None, None):
            raise ValueError("weights, layer and coordinates belong to steering; remove them")
        return self

    @property
    def contextual(self) -> bool:
        return SCHEMES[self.scheme].contextual

    @property
    def steers(self) -> bool:
        return SCHEMES[self.scheme].steers

    @property
    def steps(self) -> int:
        """γ in 256ths."""
        return round(self.gamma * (1 << GAMMA_DIGITS))

    @property
    def shape(self) -> str:
        """Equal for two layers that would share a key. It enters the key's ID."""
        site = f"/{self.weights}/{self.layer}/{self.coordinates}" if self.steers else ""
        return f"{self.scheme}/{self.gamma}{site}"

    def key_spec(self, name: str, tokenizer: str) -> "KeySpec":
        fields = {field: getattr(self, field) for field in Shape.model_fields}
        return KeySpec(id=name, tokenizer=tokenizer, **fields)


class KeySpec(Shape):
    """All that a key fixes except its seed. Every field enters the seed's derivation."""

    id: str
    tokenizer: str
    """The tokenizer's fingerprint."""
    cells: Literal[1] = 1
    """Version of the map to cells. In version 1 a token's ID, or a coordinate's number, is its cell."""


class Plan(Record):
    """How prompts will be chosen. It is committed with a key, so that they can't be picked to suit it."""

    pool: str
    """Digest of the prompt pool."""
    planner: int
    seed: str


class Mark(Record):
    """One layer of a reply's marking: add `delta` to green tokens' logits, or ±`delta` to coordinates."""

    key: KeySpec
    delta: Delta


def neutral_bias(gamma: float, delta: float) -> float:
    """The bias that keeps a special token's odds against the average marked token."""
    return delta + math.log(gamma + (1 - gamma) * math.exp(-delta))
