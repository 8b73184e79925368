"""A request's choices, as text that arrives piece by piece."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from functools import partial

import numpy as np
from tokenizers.decoders import DecodeStream

from dyemark.bits import vectors
from dyemark.errors import DyemarkError, InputError
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling
from dyemark.models.tokenizer import Tokenizer
from dyemark_middleware.directives import Layers
from dyemark_middleware.engine.protocol import Request
from dyemark_middleware.engine.worker import Job, Worker


class _Text:
    """Turns tokens into text, holding back what may turn out to begin a stop string."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self._backend = tokenizer.backend
        self._stream = DecodeStream(skip_special_tokens=True)
        self._stops = stops
        self._held = ""

    def add(self, token: int, finish: str | None) -> tuple[str, str | None]:
        text = self._held + (self._stream.step(self._backend, token) or "")
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            return text[: min(found)], "stop"
        safe = len(text) if finish else max(0, len(text) + 1 - max(map(len, self._stops), default=1))
        self._held = text[safe:]
        return text[:safe], finish


class Choices:
    def __init__(
        self, model: CausalModel, request: Request, prompts: list[list[int]], layers: Layers
    ) -> None:
        self.prompts = prompts
        self._completion_tokens = 0
        self._events: asyncio.Queue[tuple[int, int | None, str | None]] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self.jobs: list[Job] = []
        steering = [(key, delta) for key, delta in layers if key.spec.steers]
        shifts = vectors(steering, model.residual.sites.width) if steering else {}
        for prompt in prompts:
            room = model.context - len(prompt)
            if not prompt or room < 1:
                raise InputError(f"the prompt has {len(prompt)} tokens; send 1 to {model.context - 1}")
            if min(prompt) < 0 or max(prompt) >= model.tokenizer.size:
                raise InputError(f"the prompt has a token ID outside 0 to {model.tokenizer.size - 1}")
            sampling = Sampling(
                min(request.max_tokens or room, room),
                request.temperature,
                request.top_p,
                request.top_k,
                request.presence_penalty,
                request.frequency_penalty,
            )
            for choice in range(request.n):
                random = np.random.default_rng(
                    None if request.seed is None else [request.seed % 2**64, choice]
                )
                report = partial(self._report, len(self.jobs))
                self.jobs.append(Job(prompt, sampling, random, shifts, layers=layers, report=report))
        stops = [request.stop] if isinstance(request.stop, str) else request.stop
        self._texts = {index: _Text(model.tokenizer, stops) for index in range(len(self.jobs))}

    def _report(self, index: int, token: int | None, finish: str | None) -> None:
        self._loop.call_soon_threadsafe(self._events.put_nowait, (index, token, finish))

    async def pieces(self, worker: Worker) -> AsyncGenerator[tuple[int, str, str | None]]:
        """A choice's index, more of its text, and at last why it ended. Closing this frees the rows."""
        try:
            for job in self.jobs:
                worker.submit(job)
            while self._texts:
                index, token, finish = await self._events.get()
                if token is None:
                    raise DyemarkError("the model failed; see the engine's log")
                if index not in self._texts:
                    continue
                self._completion_tokens += 1
                text, finish = self._texts[index].add(token, finish)
                if finish:
                    self.jobs[index].finish = "stop"
                    del self._texts[index]
                if text or finish:
                    yield index, text, finish
        finally:
            for job in self.jobs:
                job.finish = "stop"

    @property
    def usage(self) -> dict[str, int]:
        asked, written = sum(map(len, self.prompts)), self._completion_tokens
        return {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": asked + written}
