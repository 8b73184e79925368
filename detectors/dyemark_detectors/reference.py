"""Our unmarked model, as what it expects each next token to be."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from dyemark.errors import DyemarkError
from dyemark.models.tokenizer import Tokenizer
from dyemark_detectors.engine_client import EngineClient

if TYPE_CHECKING:
    from dyemark.models.causal import CausalModel

TOP = 20
"""vLLM's default cap on logprobs."""

Top = tuple[NDArray[np.int64], NDArray[np.float32]]


class Reference(Protocol):
    name: str

    def top_logprobs(self, tokens: list[int]) -> Top:
        """The `TOP` likeliest IDs and their logprobs, one row for each token after the first."""

    def answer(self, prompts: Sequence[str], max_tokens: int) -> Iterator[tuple[str, str]]:
        """Each prompt with a reply at temperature 1, in any order."""


class LocalReference:
    def __init__(
        self, name: str, tokenizer: Tokenizer, load: Callable[[str], CausalModel] | None = None
    ) -> None:
        self.name, self._tokenizer, self._load = name, tokenizer, load

    @cached_property
    def model(self) -> CausalModel:
        from dyemark.models.causal import shared

        return (self._load or shared)(self._tokenizer.source)

    def top_logprobs(self, tokens: list[int]) -> Top:
        return self.model.top_logprobs(tokens, TOP)

    def answer(self, prompts: Sequence[str], max_tokens: int) -> Iterator[tuple[str, str]]:
        from dyemark.models.decoding import Sampling, answer

        return answer(self.model, prompts, Sampling(max_tokens), seed=0)


class Remembering:
    """For a round, whose looks each read the replies of those before."""

    def __init__(self, reference: Reference, turn: AbstractContextManager[object] | None = None) -> None:
        """`turn` is held while the model reads."""
        self.name, self.answer, self._turn = reference.name, reference.answer, turn or nullcontext()
        self._read = lru_cache(1024)(lambda tokens: reference.top_logprobs(list(tokens)))

    def top_logprobs(self, tokens: list[int]) -> Top:
        with self._turn:
            return self._read(tuple(tokens))


class RemoteReference:
    def __init__(self, engine: EngineClient, off_directive: str, tokenizer: Tokenizer) -> None:
        self.name = f"{engine.model} at {engine.url}"
        self._engine = engine
        self._off = off_directive
        self._tokenizer = tokenizer

    def answer(self, prompts: Sequence[str], max_tokens: int) -> Iterator[tuple[str, str]]:
        framed = [self._tokenizer.encode_chat([{"role": "user", "content": prompt}]) for prompt in prompts]

        def complete(tokens: list[int], seed: int) -> str:
            fields = {"max_tokens": max_tokens, "temperature": 1, "top_p": 1, "top_k": 0, "seed": seed}
            return str(self._engine.complete(self._off, prompt=tokens, **fields)["text"])

        with ThreadPoolExecutor(16) as pool:
            yield from zip(prompts, pool.map(complete, framed, range(len(framed))), strict=True)

    def top_logprobs(self, tokens: list[int]) -> Top:
        choice = self._engine.complete(self._off, prompt=tokens, max_tokens=1, prompt_logprobs=TOP)
        try:
            # A row also lists the token that was written, however unlikely.
            rows = [
                sorted(((entry["logprob"], int(token)) for token, entry in row.items()), reverse=True)[:TOP]
                for row in choice["prompt_logprobs"][1:]
            ]
            table = np.array(rows).reshape(len(tokens) - 1, TOP, 2)
        except AttributeError, KeyError, TypeError, ValueError:
            raise DyemarkError(
                f"{self._engine.url} gave no prompt_logprobs; name the engine itself, not a gateway"
            ) from None
        return table[..., 1].astype(np.int64), table[..., 0].astype(np.float32)
