"""Inside an engine: from a request's directive to the marks in its slot."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dyemark import directive
from dyemark.bits import GROUP, green_words, seed_words
from dyemark.errors import InputError
from dyemark.keys import Key, Secret
from dyemark.marks import DIRECTIVE_FIELD, MAX_LAYERS, Mark, neutral_bias
from dyemark_middleware import kernel_cpu

Layers = Sequence[tuple[Key, float]]
"""Each layer's key and δ."""


class Directives:
    """Opens directives with the master secret."""

    def __init__(self, secret: Secret, tokenizer: str) -> None:
        self._secret = secret
        self._tokenizer = tokenizer
        self._open = lru_cache(maxsize=4096)(self._unseal)
        self._fallback: Layers = ()
        if fallback := os.environ.get(directive.FALLBACK_VARIABLE):
            if (layers := self._open(fallback)) is None:
                raise InputError(
                    f"{directive.FALLBACK_VARIABLE} was not made with this master secret; "
                    "give the engine the gateway's secret"
                )
            self._fallback = layers

    def layers(self, extra_args: Mapping[str, object] | None) -> Layers:
        """A request without a valid directive gets the fallback's marks."""
        text = (extra_args or {}).get(DIRECTIVE_FIELD)
        layers = self._open(text) if isinstance(text, str) and len(text) <= directive.MAX_LENGTH else None
        return self._fallback if layers is None else layers

    def _unseal(self, text: str) -> Layers | None:
        marks = directive.unseal(self._secret, text)
        return None if marks is None else tuple((self._key(mark), mark.delta) for mark in marks)

    def _key(self, mark: Mark) -> Key:
        if mark.key.tokenizer != self._tokenizer:
            raise InputError(
                f"key {mark.key.id} was made for another tokenizer than this engine's; "
                "serve the model that dyemark.yaml names, or run `dyemark keys create`"
            )
        return self._secret.key(mark.key)


class Slots:
    """Holds the marks of the requests that are running, and applies them to a step's logits."""

    def __init__(self, count: int, width: int, special_ids: Sequence[int]) -> None:
        """`width` is that of the logits, which may exceed the tokenizer's vocabulary."""
        self.width = width
        self.special = np.array([token for token in special_ids if token < width], np.int64)
        self._groups = np.arange(-(-width // GROUP), dtype=np.uint32)
        shape = (count, MAX_LAYERS)
        self.table = kernel_cpu.Table(
            layers=np.zeros(count, np.int32),
            neutral=np.zeros(count, np.float32),
            seeds=np.zeros((*shape, 4), np.uint32),
            steps=np.zeros(shape, np.int32),
            deltas=np.zeros(shape, np.float32),
            contextual=np.zeros(shape, np.bool_),
            words=np.zeros((*shape, 4, len(self._groups)), np.uint32),
        )

    def assign(self, slot: int, layers: Layers, temperature: float) -> None:
        """Replace all that the slot held."""
        # Sampling divides the bias by the temperature, so above 1 it would wash the mark out.
        boost = max(1.0, temperature)
        table = self.table
        table.layers[slot] = len(layers)
        table.neutral[slot] = boost * sum(neutral_bias(key.spec.gamma, delta) for key, delta in layers)
        table.deltas[slot] = 0
        for layer, (key, delta) in enumerate(layers):
            at = slot, layer
            table.seeds[at] = seed_words(key.seed)
            table.steps[at] = key.spec.steps
            table.deltas[at] = boost * delta
            table.contextual[at] = key.spec.contextual
            if not key.spec.contextual:
                contexts = np.zeros_like(self._groups)
                green_words(table.seeds[at], key.spec.steps, contexts, self._groups, table.words[at])

    def apply(
        self, logits: NDArray[np.float32], slots: NDArray[np.int64], previous: NDArray[np.int64]
    ) -> None:
        """Mark in place. Row i belongs to `slots[i]`, and follows the token `previous[i]`."""
        # The kernel checks no bounds.
        if logits.dtype != np.float32 or not logits.flags.c_contiguous or logits.shape[1] > self.width:
            raise ValueError(f"logits must be contiguous float32, at most {self.width} wide")
        kernel_cpu.mark(logits, slots, previous, self.table, self.special[self.special < logits.shape[1]])
