"""`dyemark.yaml`. docs/reference.md describes each field."""

import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, Field, ValidationError

from dyemark.errors import InputError, first_fault, first_line
from dyemark.files import open_text
from dyemark.marks import Record
from dyemark.policy import HouseLayers, Layer, Policy


def _http(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("not an HTTP address; write it like https://api.example.com/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("holds a login or a query, which would be stored; name an API key by variable")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of an environment variable, such as ACME_API_KEY, not its value")
    return name


def _not_litellms(name: str) -> str:
    if name == "DATABASE_URL":
        raise ValueError("LiteLLM takes DATABASE_URL for its own database; use DYEMARK_DATABASE_URL")
    return name


Url = Annotated[str, AfterValidator(_http)]
Variable = Annotated[str, AfterValidator(_variable)]


def api_key_from(variable: str | None) -> str:
    """Without a variable, a placeholder: given none, LiteLLM would send the environment's OpenAI key."""
    return "none" if variable is None else required(variable, "the endpoint's API key")


def required(variable: str, meaning: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{variable} is not set; export it with {meaning}")
    return value


class Endpoint(Record):
    url: Url
    api_key_env: Variable | None = None


class Spooling(Record):
    folder: str = "spool"
    max_rows: int = Field(200_000, ge=1)


class Metrics(Record):
    host: str = "127.0.0.1"
    port: int = Field(ge=1, le=65535)


class Probing(Record):
    tokens: int = Field(20_000, ge=1, le=10_000_000)
    reply_tokens: int = Field(256, ge=1, le=32_768)
    temperature: float = Field(1.0, ge=0, le=2)
    concurrency: int = Field(16, ge=1, le=256)
    pool: str | None = None
    domains: tuple[str, ...] = ()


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


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would let the last of two equal names win silently."""
        seen = set()
        for name, _ in node.value:
            if str(name.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name.value} is set twice", problem_mark=name.start_mark)
            seen.add(str(name.value))
        return super().construct_mapping(node, deep)


def load_settings(path: Path) -> Settings:
    with open_text(path) as file:
        try:
            fields = yaml.load(file, _Loader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{path}:{line}: {error.problem}; correct the YAML") from None
        except UnicodeDecodeError:
            raise
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"{path}: {first_line(error)}; correct the YAML") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path}: holds no settings; it needs at least a line `model: NAME`")
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None
