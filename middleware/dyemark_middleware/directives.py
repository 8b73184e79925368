"""Inside an engine: from a request's directive to its keys."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from dyemark import directive, self_test
from dyemark.errors import InputError
from dyemark.keys import SECRET_VARIABLE, Key, Secret
from dyemark.marks import DIRECTIVE_FIELD, KeySpec
from dyemark.models.sites import Sites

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


def steering_layers() -> list[int]:
    """Only these get a hook, so an engine that never steers pays nothing."""
    try:
        return sorted(
            {int(part) for part in os.environ.get(directive.LAYERS_VARIABLE, "").split(",") if part}
        )
    except ValueError:
        raise InputError(f"{directive.LAYERS_VARIABLE}: write layers' numbers, like 24 or 15,24") from None


class Directives:
    """Opens directives with the master secret."""

    def __init__(self, secret: Secret, tokenizer: str, sites: Callable[[], Sites] | None = None) -> None:
        """`sites` is called only if the engine is to steer."""
        self._secret = secret
        self._tokenizers = tokenizer, self_test.ANY_TOKENIZER
        self.steered = steering_layers() if sites else []
        self.sites = sites() if sites and self.steered else None
        if self.sites:
            self.sites.require_layers(self.steered)
        self._open = lru_cache(maxsize=4096)(self._unseal_or_ignore)
        self._fallback: Layers = ()
        if fallback := os.environ.get(directive.FALLBACK_VARIABLE, "").strip():
            try:
                layers = self._unseal(fallback)
            except InputError as error:
                raise InputError(f"{directive.FALLBACK_VARIABLE}: {error}") from None
            if layers is None:
                raise InputError(
                    f"{directive.FALLBACK_VARIABLE} was not made with this master secret; "
                    "give the engine the gateway's secret, and the output of `dyemark keys fallback`"
                )
            self._fallback = layers

    def layers(self, extra_args: Mapping[str, object] | None) -> Layers:
        """Never raises. A request without a directive that this engine can obey gets the fallback's marks."""
        text = (extra_args or {}).get(DIRECTIVE_FIELD)
        if text == self_test.ROLL_CALL:
            return self_test.ROLL_CALL_LAYERS
        layers = self._open(text) if isinstance(text, str) and len(text) <= directive.MAX_LENGTH else None
        return self._fallback if layers is None else layers

    def cache_salt(self, extra_args: Mapping[str, object] | None, own: str | None) -> str | None:
        """Equal only for requests that are steered alike and bring the same salt. No client can guess it."""
        steering = [(key.seed.hex(), delta) for key, delta in self.layers(extra_args) if key.spec.steers]
        return hashlib.sha256(ascii((steering, own)).encode()).hexdigest() if steering else own

    def _unseal_or_ignore(self, text: str) -> Layers | None:
        try:
            return self._unseal(text)
        except InputError as error:
            log.error("dyemark: a directive was ignored: %s", error)
            return None

    def _unseal(self, text: str) -> Layers | None:
        if (marks := directive.unseal(self._secret, text)) is None:
            return None
        for mark in marks:
            self._require(mark.key)
        return tuple((self._secret.key(mark.key), mark.delta) for mark in marks)

    def _require(self, spec: KeySpec) -> None:
        if spec.tokenizer not in self._tokenizers:
            raise InputError(self_test.explain("another tokenizer"))
        if spec.steers and self.sites:
            self.sites.require(spec)
        if spec.steers and spec.layer not in self.steered:
            raise InputError(f"layer {spec.layer} has no hook; add it to {directive.LAYERS_VARIABLE}")
