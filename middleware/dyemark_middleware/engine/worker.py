"""The one thread that runs the model, so that concurrent requests share each forward pass."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dyemark.errors import DyemarkError
from dyemark.models.batch import MAX_ROWS, Batch
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Decoder, Generation
from dyemark.self_test import OVERWHELMING
from dyemark_middleware.directives import Layers
from dyemark_middleware.kernel_cpu import CpuSlots

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class Job(Generation):
    layers: Layers
    report: Callable[[int | None, str | None], None]
    """Called on the worker's thread with each token and `finish`; with no token if the step failed."""


def _test_steering(model: CausalModel, layer: int) -> None:
    batch, tokens = Batch(model), model.tokenizer.encode("Is anybody steering?")
    vector = np.resize(np.array([OVERWHELMING, -OVERWHELMING], np.float32), model.residual.sites.width)
    batch.steer(1, {layer: vector})
    plain, steered = batch.step([], [tokens, tokens])
    if np.allclose(plain, steered, atol=0.1):
        raise DyemarkError(f"{model.source}: the hook on layer {layer} does nothing; use a token mark")


class Worker:
    def __init__(self, model: CausalModel, steered: Sequence[int] = ()) -> None:
        for layer in steered:
            _test_steering(model, layer)
        self._slots = CpuSlots(MAX_ROWS, model.width, model.tokenizer.special_ids)
        self._holders: list[Generation | None] = [None] * MAX_ROWS
        self._decoder = Decoder(model, self._mark)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="model", daemon=True).start()

    def submit(self, job: Job) -> None:
        self._inbox.put(lambda: self._decoder.waiting.append(job))

    def call(self, function: Callable[[], Result]) -> Future[Result]:
        """Run something else on the model, between two steps."""
        future: Future[Result] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

        self._inbox.put(run)
        return future

    def _mark(self, logits: NDArray[np.float32], jobs: Sequence[Generation]) -> None:
        for row, job in enumerate(jobs):
            if self._holders[row] is not job and isinstance(job, Job):
                self._slots.assign(row, job.layers, job.sampling.temperature)
                self._holders[row] = job
        self._slots.apply(logits, np.arange(len(jobs)), np.array([job.last for job in jobs], np.int64))

    def _run(self) -> None:
        while True:
            busy = bool(self._decoder.running or self._decoder.waiting)
            for _ in range(max(self._inbox.qsize(), not busy)):
                self._inbox.get()()
            try:
                stepped, failed = self._decoder.step(), False
            except Exception:
                log.exception("a step failed, and its requests with it")
                stepped, failed = self._decoder.abandon(), True
            for job in stepped:
                if isinstance(job, Job):
                    job.report(None if failed else job.last, job.finish)
