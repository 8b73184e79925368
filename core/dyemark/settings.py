"""`dyemark.yaml`. docs/reference.md describes each field."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, IPvAnyNetwork, ValidationError

from dyemark.endpoints import Endpoint, Variable
from dyemark.errors import InputError, first_fault, first_line
from dyemark.marks import Record
from dyemark.numerals import Count, Quantity
from dyemark.policy import HouseLayers, Layer, Policy
from dyemark.rows import plainly_named
from dyemark.suspects import Probing, Suspect
from dyemark.yaml_files import load_yaml

_CHOICES = "customer_keys", "method", "methods", "provider", "scheme", "style"
_SECTIONS = (
    *("anchors", "control", "marks", "policy", "probing", "spool", "suspects", "watcher", "works"),
    *("api_keys", "customer_mark", "domains", "methods", "private_networks", "rules"),
)
"""Left empty, these take their defaults. A blank mode, or a rule's blank selector, stays an error."""


def _not_litellms(name: str) -> str:
    if name == "DATABASE_URL":
        raise ValueError("LiteLLM takes DATABASE_URL for its own database; use DYEMARK_DATABASE_URL")
    return name


class Spooling(Record):
    folder: str = "spool"
    max_rows: Count = Field(200_000, ge=1)


class Metrics(Record):
    host: str = "127.0.0.1"
    port: Count = Field(ge=1, le=65535)


class Works(Record):
    base: str = "distilbert/distilgpt2"
    encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    encoder_layer: Count = Field(9, ge=1)
    passage_tokens: Count = Field(128, ge=128, le=1024)
    prefix_ratio: float = Field(0.1, gt=0, lt=1)
    passages: Count = Field(8, ge=1, le=1000)
    sample: Count = Field(50, ge=1, le=10_000)
    pairs: Count = Field(2000, ge=20, le=100_000)


class Watcher(Record):
    pulse_minutes: Quantity = Field(360, ge=0)
    doctor_minutes: Quantity = Field(60, ge=0)
    lease_seconds: Quantity = Field(60, ge=5)
    rounds: Count = Field(64, ge=1, le=512)


class Control(Record):
    api_keys: dict[Variable, str] = Field(default_factory=dict)
    private_networks: tuple[IPvAnyNetwork, ...] = ()
    checks_per_hour: Count = Field(20, ge=0)


def _distinct(suspects: tuple[Suspect, ...]) -> tuple[Suspect, ...]:
    for name, count in Counter(suspect.name for suspect in suspects).items():
        if count > 1:
            raise ValueError(f"{name} is listed twice; rename or remove one")
    return suspects


class Settings(Record):
    model: str = Field(min_length=1)
    model_path: str | None = None
    marks: HouseLayers = (Layer(),)
    policy: Policy = Policy()
    database_url_env: Annotated[Variable, AfterValidator(_not_litellms)] | None = None
    spool: Spooling = Spooling()
    hook_metrics: Metrics | None = None
    engine: Endpoint | None = None
    gateway: Endpoint | None = None
    probing: Probing = Probing()
    suspects: Annotated[tuple[Suspect, ...], AfterValidator(_distinct)] = ()
    works: Works = Works()
    watcher: Watcher = Watcher()
    control: Control = Control()
    anchors: tuple[str, ...] = Field(
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"), min_length=1
    )

    @property
    def house_layers(self) -> list[Layer]:
        """Every layer that some request could get, the default ones first."""
        return [*self.marks, *(layer for rule in self.policy.rules for layer in rule.marks or ())]

    @property
    def steered_layers(self) -> list[int]:
        """Of the residual stream: each that some mark names, whatever the mode."""
        layers = *self.house_layers, *self.policy.customer_layers
        return sorted({one.layer for one in layers if one.layer is not None})


def plainly_spelled(value: Any, name: str = "") -> Any:
    """Names, and the words that a field chooses among, read alike in any letter case."""
    if isinstance(value, dict) and name != "api_keys":
        fields = plainly_named(value.items()).items()
        return {
            own: plainly_spelled(one, own) for own, one in fields if one is not None or own not in _SECTIONS
        }
    if isinstance(value, list):
        return [plainly_spelled(one, name) for one in value]
    return value.strip().lower() if isinstance(value, str) and name in _CHOICES else value


def load_settings(path: Path) -> Settings:
    if not isinstance(fields := load_yaml(path), dict):
        raise InputError(f"{path}: holds no settings; it needs at least a line `model: NAME`")
    try:
        return Settings.model_validate(plainly_spelled(fields))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {first_line(error)}") from None
