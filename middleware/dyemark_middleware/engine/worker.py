"""The one thread that runs the model, so that concurrent requests share each forward pass."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from dyemark.errors import DyemarkError
from dyemark.models.batch import Batch
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Decoder
from dyemark.self_test import OVERWHELMING
from dyemark_middleware.engine.marking import Marked, Marker

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class Job(Marked):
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
        self._decoder = Decoder(model, Marker(model))
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="model", daemon=True).start()

    def submit(self, job: Job) -> None:
        self._inbox.put(lambda: self._decoder.waiting.append(job))

    def call[Result](self, function: Callable[[], Result]) -> Future[Result]:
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
