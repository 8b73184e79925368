"""Takes the ledger and the metrics off the request path: from memory to the spool, then to the database."""

import atexit
import signal
import threading
import time
from bisect import bisect_left
from collections import defaultdict, deque
from contextlib import suppress
from types import FrameType

from filelock import Timeout
from sqlalchemy import Engine

from dyemark.keyring import StoredKey
from dyemark_middleware.chores import Chore
from dyemark_middleware.policy import Decision
from dyemark_middleware.spool import HOUR, Cell, Series, Spool

SPOOL_SECONDS = 0.5
SHIP_SECONDS = 10.0
"""A row costs the same whatever its counts, so a longer wait is cheaper. The spool holds them meanwhile."""
PARTING_SECONDS = 3.0
"""How long a worker that is ending waits for the database."""
BUCKETS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 0.1, float("inf"))


def _finishes(chore: Chore) -> bool:
    thread = threading.Thread(target=chore.run, daemon=True)
    thread.start()
    thread.join(PARTING_SECONDS)
    return not thread.is_alive()


class Recorder:
    def __init__(self, spool: Spool, database: Engine) -> None:
        # Requests only append, which takes no lock.
        self._served: deque[tuple[float, Decision, int, int]] = deque()
        self._events: deque[tuple[Series, float]] = deque()
        self._gauges: dict[Series, float] = {}
        # What the spool has not taken yet.
        self._counts: defaultdict[Cell, list[int]] = defaultdict(lambda: [0, 0])
        self._keys: dict[str, StoredKey] = {}
        self._counters: defaultdict[Series, float] = defaultdict(float)
        self._lock = threading.Lock()
        self._spool, self._database = spool, database
        self._spooling = Chore("write the spool", self._write)
        self._shipping = Chore("write the ledger", self._ship)
        self._ending = False

    def start(self) -> None:
        self._spooling.every(SPOOL_SECONDS)
        self._shipping.every(SHIP_SECONDS)
        atexit.register(self._shipping.run)
        atexit.register(self._spooling.run)  # runs first
        # uvicorn ends by raising SIGTERM again, which skips atexit.
        if threading.current_thread() is threading.main_thread():
            self._next_handler = signal.signal(signal.SIGTERM, self._terminate)

    def record(self, decision: Decision, requests: int, tokens: int) -> None:
        self._served.append((time.time(), decision, requests, tokens))
        if self._ending:
            self._end()

    def count(self, outcome: str, model: str, reason: str = "") -> None:
        self._events.append((("requests", (outcome, model, reason)), 1))

    def time(self, stage: str, seconds: float) -> None:
        self._events.append(
            (("hook_seconds_bucket", (stage, str(BUCKETS[bisect_left(BUCKETS, seconds)]))), 1)
        )
        self._events.append((("hook_seconds_sum", (stage,)), seconds))

    def gauge(self, name: str, labels: tuple[str, ...], value: float) -> None:
        self._gauges[name, labels] = float(value)

    def flush(self) -> None:
        """For a caller that starts no threads. What the database can't take waits in the spool."""
        self._write()
        _finishes(self._shipping)

    def _write(self) -> None:
        with self._lock:
            while self._served:
                moment, decision, requests, tokens = self._served.popleft()
                for key, delta in decision.logged:
                    self._keys[key.id] = key
                    sums = self._counts[
                        int(moment // HOUR * HOUR), key.id, decision.customer, decision.model, delta
                    ]
                    sums[0] += requests
                    sums[1] += tokens
            while self._events:
                series, amount = self._events.popleft()
                self._counters[series] += amount
            gauges = {series: self._gauges.pop(series) for series in list(self._gauges)}
            if self._counts or self._counters or gauges:
                gauges["hook_last_write_timestamp_seconds", ()] = time.time()
                self._spool.add(self._counts, self._keys.values(), self._counters, gauges)
            for taken in self._counts, self._keys, self._counters:
                taken.clear()

    def _ship(self) -> None:
        with suppress(Timeout):
            self._spool.ship(self._database, wait=PARTING_SECONDS if self._ending else 0)

    def _end(self) -> None:
        """The process may stop at any moment now, and its disk may go with it."""
        self._ending = True
        # On threads, since a signal may interrupt this very work, and the database may hang.
        for chore in [self._spooling] if self._shipping.failure else [self._spooling, self._shipping]:
            if not _finishes(chore):
                chore.failure = "too slow"

    def _terminate(self, number: int, frame: FrameType | None) -> None:
        self._end()
        if callable(self._next_handler):
            self._next_handler(number, frame)
        else:
            signal.signal(number, self._next_handler)
            signal.raise_signal(number)
