"""Replies of our own model under decoy keys, which never mark a customer's."""

import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from dyemark import directive
from dyemark.home import Home
from dyemark.marks import Mark
from dyemark.policy import Layer
from dyemark.progress import Progress, silent
from dyemark_gateway.actions import engines

if TYPE_CHECKING:
    from dyemark.models.causal import CausalModel

_CONCURRENCY = 16


class Said(NamedTuple):
    text: str
    cut: bool
    """Whether it ran into the limit of tokens."""


def served_layers(home: Home) -> list[Layer]:
    """What an ordinary customer's replies carry, the house's layers first."""
    policy = home.settings.policy
    return [*home.settings.marks, *[policy.customer_mark] * (policy.customer_keys == "all")]


def decoy_marks(home: Home, layers: Sequence[Layer]) -> list[Mark]:
    """An engine derives a key from its ID, so a new ID is a new key."""
    names = (f"decoy-{secrets.token_hex(8)}" for _ in layers)
    return [
        Mark(key=layer.key_spec(name, home.tokenizer.fingerprint), delta=layer.delta)
        for name, layer in zip(names, layers, strict=True)
    ]


class Sampler:
    """Through the settings' engine, or else from local weights."""

    def __init__(self, home: Home, max_tokens: int, temperature: float) -> None:
        self._home, self._max_tokens, self._temperature = home, max_tokens, temperature
        self._engine = home.settings.engine and engines.connect(home, home.settings.engine)
        if self._engine:
            engines.require_marking(home, self._engine)

    @cached_property
    def _model(self) -> CausalModel:
        from dyemark.models.causal import CausalModel

        return CausalModel(self._home.model_source, self._home.tokenizer, coarse=True)

    def ask(
        self, asked: Sequence[tuple[str, Sequence[Mark]]], seed: int = 0, progress: Progress = silent
    ) -> list[Said]:
        """In order. One seed gives a prompt the same random draws, whatever its marks."""
        return (self._remote if self._engine else self._local)(asked, seed, progress)

    def _local(
        self, asked: Sequence[tuple[str, Sequence[Mark]]], seed: int, progress: Progress
    ) -> list[Said]:
        from dyemark.models.decoding import Sampling
        from dyemark_middleware.engine.marking import marked_replies

        home, sampling = (
            self._home,
            Sampling(min(self._max_tokens, self._model.context // 2), self._temperature),
        )
        keyed = [
            (prompt, [(home.secret.key(one.key), one.delta) for one in marks]) for prompt, marks in asked
        ]
        rows = marked_replies(self._model, keyed, sampling, seed, progress)
        return [Said(home.tokenizer.decode(row.tokens), row.finish == "length") for row in rows]

    def _remote(
        self, asked: Sequence[tuple[str, Sequence[Mark]]], seed: int, progress: Progress
    ) -> list[Said]:
        home, said = self._home, []
        framed = [home.tokenizer.encode_chat([{"role": "user", "content": prompt}]) for prompt, _ in asked]
        fields = {"max_tokens": self._max_tokens, "temperature": self._temperature, "top_p": 1, "top_k": 0}

        def complete(number: int) -> Said:
            assert self._engine
            sealed = directive.seal(home.secret, asked[number][1])
            choice = self._engine.complete(sealed, prompt=framed[number], seed=seed << 20 | number, **fields)
            return Said(str(choice["text"]), choice.get("finish_reason") == "length")

        with ThreadPoolExecutor(_CONCURRENCY) as pool:
            for one in pool.map(complete, range(len(asked))):
                said.append(one)
                progress("Sampling replies", len(said), len(asked))
        return said
