"""`dyemark.yaml`. docs/reference.md describes each field."""

import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, Field, ValidationError, field_validator

from dyemark.errors import InputError, first_fault, first_line
from dyemark.files import open_text
from dyemark.marks import MAX_LAYERS, Delta, Gamma, Record, SchemeName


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


Url = Annotated[str, AfterValidator(_http)]
Variable = Annotated[str, AfterValidator(_variable)]


def api_key_from(variable: str | None) -> str:
    """Without a variable, a placeholder: given none, LiteLLM would send the environment's OpenAI key."""
    if variable is None:
        return "none"
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{variable} is not set; export it with the endpoint's API key")
    return value


class Layer(Record):
    scheme: SchemeName = "unigram"
    gamma: Gamma = 0.25
    delta: Delta = 1.0


class Engine(Record):
    url: Url
    api_key_env: Variable | None = None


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
    marks: tuple[Layer, ...] = Field((Layer(),), min_length=1, max_length=MAX_LAYERS)
    engine: Engine | None = None
    probing: Probing = Probing()
    anchors: tuple[str, ...] = Field(
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"), min_length=1
    )

    @field_validator("marks")
    @classmethod
    def _distinct(cls, marks: tuple[Layer, ...]) -> tuple[Layer, ...]:
        # Two such layers would share a key, and the test needs every cell's bit to be independent.
        if len({(mark.scheme, mark.gamma) for mark in marks}) < len(marks):
            raise ValueError("two layers have the same scheme and gamma; keep one and raise its delta")
        return marks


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
        except yaml.YAMLError as error:
            raise InputError(f"{path}: {first_line(error)}; correct the YAML") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path}: holds no settings; it needs at least a line `model: NAME`")
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None
