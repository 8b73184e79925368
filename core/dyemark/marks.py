"""The public side of a mark: its scheme, its key's spec and its strength. Nothing here is secret."""

import json
import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

GAMMA_DIGITS = 8
MAX_LAYERS = 4
DIRECTIVE_FIELD = "dyemark"
"""Where a request's marks travel, inside its `vllm_xargs`."""
DEPLOYMENT_FLAG = "dyemark"
"""A LiteLLM deployment is protected when its `model_info` sets this."""


@dataclass(frozen=True)
class Scheme:
    contextual: bool
    """Whether a cell is (previous token, token), not the token alone."""


SCHEMES = {
    "unigram": Scheme(contextual=False),  # Zhao et al., 2024
    "kgw": Scheme(contextual=True),  # Kirchenbauer et al., 2023, with one token of context
}


def _known(scheme: str) -> str:
    if scheme not in SCHEMES:
        raise ValueError(f"no such scheme; write {' or '.join(SCHEMES)}")
    return scheme


def _dyadic(gamma: float) -> float:
    if not (0 < gamma < 1 and (gamma * 2**GAMMA_DIGITS).is_integer()):
        raise ValueError(f"must be a multiple of 1/{2**GAMMA_DIGITS} between 0 and 1; write 0.25 or 0.5")
    return gamma


SchemeName = Annotated[str, AfterValidator(_known)]
Gamma = Annotated[float, AfterValidator(_dyadic)]
Delta = Annotated[float, Field(gt=0, le=100)]


class Record(BaseModel):
    """An immutable record that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def canonical(self) -> bytes:
        """The one spelling of this record that is hashed: JSON with sorted names and no spaces."""
        return json.dumps(self.model_dump(mode="json"), sort_keys=True, separators=(",", ":")).encode()


class KeySpec(Record):
    """All that a key fixes except its seed. Every field enters the seed's derivation."""

    id: str
    scheme: SchemeName
    gamma: Gamma
    tokenizer: str
    """The tokenizer's fingerprint."""
    cells: Literal[1] = 1
    """Version of the map from tokens to cells. In version 1 a token's ID is its cell."""

    @property
    def contextual(self) -> bool:
        return SCHEMES[self.scheme].contextual

    @property
    def steps(self) -> int:
        """γ in 256ths."""
        return round(self.gamma * (1 << GAMMA_DIGITS))


class Mark(Record):
    """One layer of a reply's marking: add `delta` to the logits of this key's green tokens."""

    key: KeySpec
    delta: Delta


def neutral_bias(gamma: float, delta: float) -> float:
    """The bias that keeps a special token's odds against the average marked token."""
    return delta + math.log(gamma + (1 - gamma) * math.exp(-delta))
