"""The message from gateway to engine that says how to mark a request. An empty list means off."""

import base64
import os
import re
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from dyemark.keys import Secret
from dyemark.marks import MAX_LAYERS, Mark, Record

FALLBACK_VARIABLE = "DYEMARK_FALLBACK_DIRECTIVE"
LAYERS_VARIABLE = "DYEMARK_STEERING_LAYERS"
PREFIX = "dm1."
MAX_LENGTH = 4096

_NONCE_BYTES = 12
_SPELLING = re.compile(re.escape(PREFIX) + r"[\w=-]{16,}")


class _Payload(Record):
    marks: tuple[Mark, ...] = Field(max_length=MAX_LAYERS)


def _cipher(secret: Secret) -> AESGCM:
    return AESGCM(secret.derive("directive", 32))


def seal(secret: Secret, marks: Sequence[Mark]) -> str:
    nonce = os.urandom(_NONCE_BYTES)
    sealed = _cipher(secret).encrypt(nonce, _Payload(marks=tuple(marks)).canonical(), PREFIX.encode())
    return PREFIX + base64.urlsafe_b64encode(nonce + sealed).decode()


def unseal(secret: Secret, directive: object) -> tuple[Mark, ...] | None:
    """The marks, or None for anything that this secret did not seal."""
    if not isinstance(directive, str) or len(directive) > MAX_LENGTH or not directive.startswith(PREFIX):
        return None
    try:
        raw = base64.urlsafe_b64decode(directive.removeprefix(PREFIX))
        payload = _cipher(secret).decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], PREFIX.encode())
        return _Payload.model_validate_json(payload).marks
    except InvalidTag, ValueError:
        return None


def redact(text: str) -> str:
    """Whoever reaches the engine can replay a directive, so none may stay in an error or a log."""
    return _SPELLING.sub("[directive]", text)
