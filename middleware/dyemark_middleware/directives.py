"""Inside an engine: from a request's directive to its keys."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache

from dyemark import directive, self_test
from dyemark.errors import InputError
from dyemark.keys import SECRET_VARIABLE, Key, Secret
from dyemark.marks import DIRECTIVE_FIELD

Layers = Sequence[tuple[Key, float]]
"""Each layer's key and δ."""

log = logging.getLogger(__name__)


def engine_secret() -> Secret:
    if not (text := os.environ.get(SECRET_VARIABLE)):
        raise InputError(
            f"dyemark is installed in this engine, but {SECRET_VARIABLE} is not set; "
            "export it with the gateway's master secret"
        )
    return Secret.parse(text, SECRET_VARIABLE)


class Directives:
    """Opens directives with the master secret."""

    def __init__(self, secret: Secret, tokenizer: str) -> None:
        self._secret = secret
        self._tokenizers = tokenizer, self_test.ANY_TOKENIZER
        self._open = lru_cache(maxsize=4096)(self._unseal)
        self._fallback: Layers = ()
        if fallback := os.environ.get(directive.FALLBACK_VARIABLE, "").strip():
            if directive.unseal(secret, fallback) is None:
                raise InputError(
                    f"{directive.FALLBACK_VARIABLE} was not made with this master secret; "
                    "give the engine the gateway's secret, and the output of `dyemark keys fallback`"
                )
            if (layers := self._open(fallback)) is None:
                raise InputError(f"{directive.FALLBACK_VARIABLE}: {self_test.explain('another tokenizer')}")
            self._fallback = layers

    def layers(self, extra_args: Mapping[str, object] | None) -> Layers:
        """Never raises. A request without a directive that this engine can obey gets the fallback's marks."""
        text = (extra_args or {}).get(DIRECTIVE_FIELD)
        if text == self_test.ROLL_CALL:
            return self_test.ROLL_CALL_LAYERS
        layers = self._open(text) if isinstance(text, str) and len(text) <= directive.MAX_LENGTH else None
        return self._fallback if layers is None else layers

    def _unseal(self, text: str) -> Layers | None:
        if (marks := directive.unseal(self._secret, text)) is None:
            return None
        if any(mark.key.tokenizer not in self._tokenizers for mark in marks):
            log.error("dyemark: a directive was ignored: %s", self_test.explain("another tokenizer"))
            return None
        return tuple((self._secret.key(mark.key), mark.delta) for mark in marks)
