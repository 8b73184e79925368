"""Where an API is, and where its key is to be found."""

import os
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from dyemark.errors import InputError
from dyemark.marks import Record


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
    return "none" if variable is None else required(variable, "the endpoint's API key")


def required(variable: str, meaning: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{variable} is not set; export it with {meaning}")
    return value


class Endpoint(Record):
    url: Url
    api_key_env: Variable | None = None
