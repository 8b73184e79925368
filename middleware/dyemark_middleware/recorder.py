"""Writes the ledger, off the request path."""

import atexit
import logging
import signal
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import UTC, datetime
from types import FrameType

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from dyemark.marks import Mark
from dyemark.store.ledger import PERIOD_SECONDS, Entry, add_entries

FLUSH_SECONDS = 0.5

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, database: Engine) -> None:
        self._database = database
        self._arrived: deque[tuple[float, str, str, Sequence[Mark], int, int]] = deque()
        self._counts: defaultdict[tuple[float, str, str, str, float], list[int]] = defaultdict(lambda: [0, 0])
        self._lock = threading.RLock()
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="ledger", daemon=True).start()
        atexit.register(self.flush)
        # uvicorn ends by raising SIGTERM again, which skips atexit.
        if threading.current_thread() is threading.main_thread():
            self._next_handler = signal.signal(signal.SIGTERM, self._terminate)

    def record(self, caller: tuple[str, str], marks: Sequence[Mark], requests: int, tokens: int) -> None:
        self._arrived.append((time.time(), *caller, marks, requests, tokens))
        if self._stopping:
            self.flush()

    def flush(self) -> None:
        """If the database is away, the counts wait for the next flush."""
        with self._lock:
            while self._arrived:
                moment, customer, model, marks, requests, tokens = self._arrived.popleft()
                for mark in marks:
                    counts = self._counts[
                        moment - moment % PERIOD_SECONDS, mark.key.id, customer, model, mark.delta
                    ]
                    counts[0] += requests
                    counts[1] += tokens
            entries = [
                Entry(
                    period=datetime.fromtimestamp(period, UTC),
                    key=key,
                    customer=customer,
                    model=model,
                    delta=delta,
                    requests=requests,
                    tokens=tokens,
                )
                for (period, key, customer, model, delta), (requests, tokens) in self._counts.items()
            ]
            try:
                if entries:
                    add_entries(self._database, entries)
                self._counts.clear()
            except SQLAlchemyError as error:
                log.warning("dyemark: the ledger could not be written (%s); will retry", type(error).__name__)

    def _run(self) -> None:
        while True:
            time.sleep(FLUSH_SECONDS)
            self.flush()

    def _terminate(self, number: int, frame: FrameType | None) -> None:
        self._stopping = True
        self.flush()
        if callable(self._next_handler):
            self._next_handler(number, frame)
        else:
            signal.signal(number, self._next_handler)
            signal.raise_signal(number)
