"""Which requests get which marks: the `marks` and `policy` of dyemark.yaml."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dyemark.marks import DEFAULT_SCHEME, MAX_LAYERS, SCHEMES, Delta, Record, Shape

MAX_TOKEN_DELTA = 100


class Layer(Shape):
    delta: Delta = SCHEMES[DEFAULT_SCHEME].delta or 0.0

    @model_validator(mode="after")
    def _sane(self) -> Self:
        if self.steers and "delta" not in self.model_fields_set:
            raise ValueError("steering has no default delta; run `dyemark calibrate --scheme steering`")
        if not self.steers and self.delta > MAX_TOKEN_DELTA:
            raise ValueError(f"a token mark's delta is at most {MAX_TOKEN_DELTA}; write about 2")
        return self


def _distinct(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    # Two such layers would share a key, and the test needs every cell's bit to be independent.
    if len({layer.shape for layer in layers}) < len(layers):
        raise ValueError("two layers differ only in delta; keep one and raise its delta")
    return layers


def _mode(mode: object) -> str:
    text = "off" if mode is False else str(mode).replace(" ", "").lower()  # YAML reads a bare off as false
    if not re.fullmatch(r"off|shadow|enforce|(100|\d\d?(\.\d+)?)%", text):
        raise ValueError("write off, shadow, enforce, or a share of the customers such as 25%")
    return text


def _hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{16,64}", text.lower()):
        raise ValueError("give the API key's SHA-256 hash, or its first 16 digits, and never the key itself")
    return text.lower()


HouseLayers = Annotated[
    tuple[Layer, ...], Field(min_length=1, max_length=MAX_LAYERS - 1), AfterValidator(_distinct)
]
"""One layer is kept for the customer's key."""
Mode = Annotated[str, BeforeValidator(_mode)]
CustomerKeys = Literal["created", "all", "none"]


def marked_share(mode: str) -> float:
    return float(mode[:-1]) / 100 if mode.endswith("%") else float(mode == "enforce")


class Rule(Record):
    """Applies to the requests that match all of its selectors. What it leaves out comes from above."""

    model: str | None = None
    team: str | None = None
    api_key: Annotated[str, AfterValidator(_hash)] | None = None

    exempt: bool = False
    mode: Mode | None = None
    marks: HouseLayers | None = None
    customer_keys: CustomerKeys | None = None
    customer_mark: Layer | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        given = self.model_fields_set
        selectors = given & {"model", "team", "api_key"}
        # A selector left blank would widen the rule, and could exempt everybody.
        if not selectors or not all(getattr(self, name) for name in selectors):
            raise ValueError("a rule needs a model, a team or an api_key, and none of them may be blank")
        if self.exempt and given - selectors - {"exempt"}:
            raise ValueError("an exempt rule takes no mode or marks; remove them, or `exempt`")
        return self


class Policy(Record):
    mode: Mode = "enforce"
    customer_keys: CustomerKeys = "created"
    """Who gets a key of their own: those named to `keys create`, everybody, or nobody."""
    customer_mark: Layer = Layer()
    rules: tuple[Rule, ...] = ()
    """The first that matches applies."""

    @property
    def customer_layers(self) -> list[Layer]:
        """Every layer that some customer's key could have, the default one first."""
        return [self.customer_mark, *(rule.customer_mark for rule in self.rules if rule.customer_mark)]

    @property
    def marks_anything(self) -> bool:
        return any(map(marked_share, [self.mode, *(rule.mode for rule in self.rules if rule.mode)]))
