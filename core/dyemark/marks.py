"""The public side of a mark: its scheme, its key's spec and its strength. Nothing here is secret."""

import json
import math
import re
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
    wordy: bool = False
    """Whether it leans on common words, and leaves digits, punctuation and spacing alone."""
    gamma: float = 0.25
    delta: float | None = 1.0
    """Like `gamma`, the default."""


DEFAULT_SCHEME = "words"
SCHEMES = {
    "words": Scheme(contextual=False, wordy=True, gamma=1 / 16, delta=2.0),
    "unigram": Scheme(contextual=False),  # Zhao et al., 2024
    "kgw": Scheme(contextual=True),  # Kirchenbauer et al., 2023, with one token of context
    "steering": Scheme(contextual=False, steers=True, gamma=0.5, delta=None),  # Ardoin et al., 2026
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


def _nonce(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9+/=_.-]{16,128}", text):
        raise ValueError("a nonce is 16 to 128 letters and digits, such as `openssl rand -hex 16` prints")
    return text


Nonce = Annotated[str, AfterValidator(_nonce)]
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

    scheme: SchemeName = DEFAULT_SCHEME
    gamma: Gamma = SCHEMES[DEFAULT_SCHEME].gamma
    weights: str | None = None
    """Steering only, like the next two: the fingerprint of the model's weights."""
    layer: int | None = Field(None, ge=0)
    coordinates: int | None = Field(None, ge=MIN_COORDINATES)

    @model_validator(mode="before")
    @classmethod
    def _schemes_defaults(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or not (scheme := SCHEMES.get(str(fields.get("scheme")))):
            return fields
        own = {"gamma": scheme.gamma, "delta": scheme.delta}
        return {name: value for name, value in own.items() if value and name in cls.model_fields} | fields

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
    def wordy(self) -> bool:
        return self.scheme in SCHEMES and SCHEMES[self.scheme].wordy

    @property
    def steps(self) -> int:
        """γ in 256ths."""
        return round(self.gamma * (1 << GAMMA_DIGITS))

    @property
    def shape(self) -> str:
        """Equal for two layers that would share a key. It enters the key's ID."""
        site = f"/{self.weights}/{self.layer}/{self.coordinates}" if self.steers else ""
        return f"{self.scheme}/{self.gamma}{site}"

    def key_spec(self, name: str, tokenizer: str) -> KeySpec:
        fields = {field: getattr(self, field) for field in Shape.model_fields}
        return KeySpec(id=name, tokenizer=tokenizer, **fields)


class KeySpec(Shape):
    """All that a key fixes except its seed. Every field enters the seed's derivation."""

    id: str
    tokenizer: str
    """The tokenizer's fingerprint."""
    cells: Literal[1] = 1
    """Version of the map to cells. In version 1 a token's ID, or a coordinate's number, is its cell."""
    nonce: Nonce | None = None
    """A third party's share in the seed."""


class SealSpec(KeySpec):
    """A cell is a pair's number, and `tokenizer` is the digest of the twins."""

    scheme: Literal["twins"] = "twins"

    @property
    def contextual(self) -> bool:
        return False

    @property
    def steers(self) -> bool:
        return False


AnySpec = SealSpec | KeySpec


class Plan(Record):
    """How prompts will be chosen. It is committed with a key, so that they can't be picked to suit it."""

    pool: str
    """Digest of the prompt pool."""
    planner: int
    seed: str
    """In a scheduled round, "/" and its number follow the seed that was committed."""

    @property
    def unnumbered(self) -> Self:
        return self.model_copy(update={"seed": self.seed.partition("/")[0]})


class Mark(Record):
    """One layer of a reply's marking: add `delta` to green tokens' logits, or ±`delta` to coordinates."""

    key: KeySpec
    delta: Delta


def neutral_bias(gamma: float, delta: float) -> float:
    """What δ adds to the average marked token. It is taken off them all, so the rest keep their odds."""
    return delta + math.log(gamma + (1 - gamma) * math.exp(-delta))
