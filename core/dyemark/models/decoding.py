"""Sampling replies from a local model, many at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dyemark.models.batch import MAX_ROWS, Batch, Vectors
from dyemark.models.causal import CausalModel
from dyemark.progress import Progress, silent

_JOINING_TOKENS = 1024
"""Newcomers' prompts delay the running rows, so a step admits no more than about this."""


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0


@dataclass(eq=False)
class Generation:
    prompt: list[int]
    sampling: Sampling
    random: np.random.Generator
    vectors: Vectors = field(default_factory=dict)
    tokens: list[int] = field(default_factory=list)
    finish: Literal["stop", "length"] | None = None
    """Set it to end the generation early."""

    @property
    def last(self) -> int:
        return (self.tokens or self.prompt)[-1]

    def sample(self, logits: NDArray[np.float32]) -> int:
        how = self.sampling
        if self.tokens and (how.presence_penalty or how.frequency_penalty):
            seen, counts = np.unique(self.tokens, return_counts=True)
            logits[seen] -= how.presence_penalty + how.frequency_penalty * counts
        if how.temperature < 1e-5:
            return int(logits.argmax())
        odds = np.exp((logits - logits.max()) / np.float32(how.temperature))
        if how.top_k > 0 or how.top_p < 1:
            ranked = np.sort(odds)[::-1][: how.top_k if how.top_k > 0 else None]
            mass = ranked.cumsum(dtype=np.float64)
            odds[odds < ranked[mass.searchsorted(how.top_p * mass[-1])]] = 0
        mass = odds.cumsum(dtype=np.float64)
        return int(mass.searchsorted(self.random.random() * mass[-1], side="right"))


Bias = Callable[[NDArray[np.float32], Sequence[Generation]], None]
"""Changes a step's logits in place; row i belongs to generation i."""


class Decoder:
    def __init__(self, model: CausalModel, bias: Bias | None = None) -> None:
        self._model = model
        self._bias = bias
        self._batch = Batch(model)
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []

    def step(self) -> list[Generation]:
        """Give every running generation one more token, and return those generations."""
        for row in reversed(range(len(self.running))):
            if self.running[row].finish:
                self._batch.drop(row)
                self.running[row] = self.running[-1]
                self.running.pop()
        last = [generation.last for generation in self.running]
        joining: list[list[int]] = []
        while self.waiting and len(self.running) < MAX_ROWS and sum(map(len, joining)) < _JOINING_TOKENS:
            if not (generation := self.waiting.popleft()).finish:
                self.running.append(generation)
                self._batch.steer(len(self.running) - 1, generation.vectors)
                joining.append(generation.prompt)
        if not self.running:
            return []
        logits = self._batch.step(last, joining)
        if self._bias:
            self._bias(logits, self.running)
        for generation, row_logits in zip(self.running, logits, strict=True):
            generation.tokens.append(generation.sample(row_logits[: self._model.tokenizer.size]))
            if generation.last in self._model.stop_ids:
                generation.finish = "stop"
            elif len(generation.tokens) >= generation.sampling.max_tokens:
                generation.finish = "length"
        return list(self.running)

    def abandon(self) -> list[Generation]:
        """After a failed step: forget the running generations, and return them."""
        running, self.running = self.running, []
        self._batch.clear()
        return running


def generation(model: CausalModel, prompt: str, sampling: Sampling, seed: Sequence[int]) -> Generation:
    """For a user's prompt. One too long is cut at its start."""
    tokens = model.tokenizer.encode_chat([{"role": "user", "content": prompt}])
    return Generation(tokens[sampling.max_tokens - model.context :], sampling, np.random.default_rng(seed))


def finish(
    model: CausalModel, generations: Iterable[Generation], bias: Bias | None = None
) -> Iterator[Generation]:
    """Run them, and yield each as it ends."""
    decoder = Decoder(model, bias)
    decoder.waiting.extend(generations)
    while stepped := decoder.step():
        yield from (one for one in stepped if one.finish)


def complete(
    model: CausalModel, prefixes: Sequence[str], sampling: Sampling, progress: Progress = silent
) -> list[str]:
    """How the model goes on from each text, in order."""
    generations = []
    for number, prefix in enumerate(prefixes):
        tokens = model.tokenizer.encode(prefix)[1 - model.context :]
        fitting = replace(sampling, max_tokens=min(sampling.max_tokens, model.context - len(tokens)))
        generations.append(Generation(tokens, fitting, np.random.default_rng(number)))
    for done, _ in enumerate(finish(model, generations), start=1):
        progress("Continuing passages", done, len(generations))
    return [model.tokenizer.decode(one.tokens) for one in generations]


def answer(
    model: CausalModel, prompts: Sequence[str], sampling: Sampling, seed: int
) -> Iterator[tuple[str, str]]:
    """Each prompt with its reply, in the order in which they end."""
    asked = {generation(model, prompt, sampling, [seed, n]): prompt for n, prompt in enumerate(prompts)}
    return ((asked[one], model.tokenizer.decode(one.tokens)) for one in finish(model, asked))
