"""The watcher: any number of workers that start due rounds, and take them as DBOS workflows.

DBOS queues a round, hands it to one worker, and resumes it when that worker restarts. What a round has done
is in our own tables, so that any worker can go on with it when its first one never comes back.
"""

import hashlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import count

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID
from filelock import FileLock, Timeout

from dyemark.errors import DyemarkError, first_line
from dyemark.findings import now
from dyemark.home import Home
from dyemark.rounds import Round
from dyemark.store import rounds as store
from dyemark.store.heartbeats import beat, forget_workers, list_heartbeats
from dyemark.store.suspects import adopt_suspects, list_suspects
from dyemark_detectors.watcher import agenda
from dyemark_gateway.actions import gateways, rounds

TICK_SECONDS = 1.0

_QUEUE = "rounds"
_VERSION = "1"
"""DBOS resumes a workflow only under the version that began it. Raise it when the workflows' steps change."""
_HISTORY = timedelta(days=7)

log = logging.getLogger(__name__)

_worker: "Worker"


@DBOS.step()
def _take(round_id: str, attempt: int, part: str) -> None:
    home = _worker.home
    round = store.get_round(home.database, round_id)
    if round.attempt != attempt or round.finished_at:
        return
    if part == "finish":
        store.finish_round(home.database, round_id, attempt)
    elif round.cause != "pulse":
        rounds.take_part(home, round, part)
    elif part == rounds.PARTS[0]:
        rounds.take_pulse(home, round)


@DBOS.workflow(name="round")
def _round(round_id: str, attempt: int) -> None:
    for part in (*rounds.PARTS, "finish"):
        _take(round_id, attempt, part)


@DBOS.step()
def _examine_gateway() -> None:
    gateways.record_health(_worker.home)


@DBOS.workflow(name="doctor")
def _doctor() -> None:
    _examine_gateway()


class Worker:
    def __init__(self, home: Home, name: str) -> None:
        self.home, self.name = home, name
        self._settings_version: bytes | None = None
        self._begun: dict[tuple[str, str], str] = {}
        """What this worker knows to have been started: the latest of each kind."""
        self._steady_since: float | None = None
        """Since when the database has answered. After an outage, every heartbeat is old for a while."""

    def run(self, stop: threading.Event) -> None:
        last_fault = ""
        while True:
            try:
                self._tick()
                last_fault = ""
            except Exception as error:
                self._steady_since = None
                if last_fault != (fault := first_line(getattr(error, "orig", None) or error)):
                    log.error("watcher: %s", last_fault := fault)
            if stop.wait(TICK_SECONDS):
                return

    def _tick(self) -> None:
        self._steady_since = self._steady_since or time.monotonic()
        self._reload()
        database, settings, moment = self.home.database, self.home.settings, now()
        opened = store.open_rounds(database)
        busy = {round.suspect for round in opened if round.cause != "pulse"}
        for one in list_suspects(database):
            for draft in agenda.due(one, settings.probing, settings.watcher.pulse_minutes, moment):
                if one.suspect.name not in busy and self._begun.get((draft.suspect, draft.cause)) != draft.id:
                    opened += filter(None, [store.start_round(database, one.suspect, draft)])
                    self._begun[draft.suspect, draft.cause] = draft.id
        # One round at a time for each suspect, so that its limits hold across workers.
        self._dispatch(list({round.suspect: round for round in reversed(opened)}.values()))
        if (minutes := settings.watcher.doctor_minutes) and gateways.has_gateway(self.home):
            self._once("doctor", f"doctor/{agenda.period(moment, minutes):%Y%m%dT%H%M%S}", self._examine)
        self._once("tidying", f"{moment:%Y%m%d}", self._tidy)
        # Last, so that a worker that can't do its work goes silent.
        beat(database, "worker", self.name)

    def _once(self, kind: str, name: str, act: Callable[[str], None]) -> None:
        if self._begun.get(("", kind)) != name:
            act(name)
            self._begun["", kind] = name

    def _examine(self, name: str) -> None:
        with SetWorkflowID(name):
            DBOS.enqueue_workflow("doctor", _doctor)

    def _tidy(self, _: str) -> None:
        forget_workers(self.home.database, now() - _HISTORY)
        old = DBOS.list_workflows(
            end_time=(now() - _HISTORY).isoformat(),
            status=["SUCCESS", "ERROR", "CANCELLED"],
            load_input=False,
            load_output=False,
        )
        if old:
            DBOS.delete_workflows([one.workflow_id for one in old])

    def _reload(self) -> None:
        """While dyemark.yaml is invalid, the last settings stand."""
        with suppress(OSError):
            if (version := self.home.settings_file.read_bytes()) != self._settings_version:
                try:
                    fresh = self.home.reread()
                    for suspect in adopt_suspects(fresh.database, fresh.settings.suspects):
                        log.warning("watcher: took %s from dyemark.yaml", suspect.name)
                    self.home = fresh
                except DyemarkError as error:
                    log.error("watcher: %s", error)
                self._settings_version = version

    def _dispatch(self, waiting: list[Round]) -> None:
        if not waiting:
            return
        names = {f"{round.id}#{round.attempt}": round for round in waiting}
        known = {
            one.workflow_id: one
            for one in DBOS.list_workflows(workflow_ids=list(names), load_input=False, load_output=False)
        }
        lease = self.home.settings.watcher.lease_seconds
        beats = list_heartbeats(self.home.database, "worker")
        alive = {
            self.name,
            *(name for name, one in beats.items() if (now() - one.at).total_seconds() < lease),
        }
        sure = time.monotonic() - (self._steady_since or 0) > lease
        for name, round in names.items():
            if (flow := known.get(name)) is None:
                with SetWorkflowID(name):
                    DBOS.enqueue_workflow(_QUEUE, _round, round.id, round.attempt)
            elif flow.status == "PENDING" and flow.executor_id not in alive and sure:
                DBOS.cancel_workflow(name)
            elif (
                flow.status not in ("PENDING", "ENQUEUED")
                and now().timestamp() - (flow.updated_at or 0) / 1000 > lease / 5
            ):
                store.take_over(self.home.database, round)


def _name(home: Home, stack: ExitStack) -> str:
    """The same after a restart, so that DBOS resumes at once; and another for each worker of a home."""
    home.run_folder.mkdir(mode=0o700, exist_ok=True)
    place = hashlib.sha256(bytes(home.path)).hexdigest()[:6]
    for number in count(1):
        with suppress(Timeout):
            stack.enter_context(FileLock(home.run_folder / f"worker-{number}.lock", timeout=0))
            break
    return f"{socket.gethostname()}-{place}-{number}"


@contextmanager
def working(home: Home) -> Iterator[Worker]:
    """One worker, in threads of this process. A round that is cut off goes on later, or elsewhere."""
    global _worker
    home.stored_keys()  # refuses a wrong secret
    adopt_suspects(home.database, home.settings.suspects)
    url = home.database.url
    with ExitStack() as stack:
        _worker = Worker(home, _name(home, stack))
        on_disk = url.get_backend_name() == "sqlite"
        DBOS(
            config={
                "name": "dyemark",
                "system_database_url": f"sqlite:///{home.watcher_file}"
                if on_disk
                else url.render_as_string(False),
                "application_version": _VERSION,
                "executor_id": _worker.name,
                "serializer": DBOSPortableJSONSerializer(),  # The default would unpickle the database.
                "sys_db_pool_size": 8,
                "use_listen_notify": False,
                "log_level": "ERROR",
            }
        )
        stack.callback(DBOS.destroy)
        beat(home.database, "worker", _worker.name)
        DBOS.launch()
        DBOS.register_queue(
            _QUEUE, worker_concurrency=home.settings.watcher.rounds, polling_interval_sec=0.25
        )
        DBOS.register_queue("doctor")  # so that no suspect can hold it up
        ticker = threading.Thread(
            target=_worker.run, args=(stop := threading.Event(),), name="watcher", daemon=True
        )
        ticker.start()
        stack.callback(ticker.join, 5)
        stack.callback(stop.set)
        yield _worker
