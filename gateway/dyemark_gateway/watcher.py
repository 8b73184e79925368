"""The watcher: any number of workers that start due rounds, and see that some worker takes each."""

import hashlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import count

from dbos import DBOS, SetWorkflowID
from filelock import FileLock, Timeout

from dyemark.errors import DyemarkError, first_line
from dyemark.findings import now
from dyemark.home import Home
from dyemark.rounds import Round
from dyemark.store import rounds as store
from dyemark.store.heartbeats import beat, forget_workers, list_heartbeats
from dyemark.store.suspects import adopt_suspects, list_suspects
from dyemark_detectors.watcher import agenda
from dyemark_gateway import workflows
from dyemark_gateway.actions import gateways

TICK_SECONDS = 1.0

_HISTORY = timedelta(days=7)

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, home: Home, name: str) -> None:
        self.home, self.name = home, name
        self._settings_fault = ""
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
        begun = {*self._begun.values()}
        for one in list_suspects(database):
            for draft in agenda.due(one, settings.probing, settings.watcher.pulse_minutes, moment, begun):
                if one.suspect.name not in busy:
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
            DBOS.enqueue_workflow(workflows.DOCTOR, workflows.doctor)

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
        try:
            if (fresh := self.home.reread()) is not self.home:
                for suspect in adopt_suspects(fresh.database, fresh.settings.suspects):
                    log.warning("watcher: took %s from dyemark.yaml", suspect.name)
            self.home, self._settings_fault = fresh, ""
        except DyemarkError as error:
            if self._settings_fault != str(error):
                log.error("watcher: %s", error)
            self._settings_fault = str(error)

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
                    DBOS.enqueue_workflow(workflows.ROUNDS, workflows.take_round, round.id, round.attempt)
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
    home.require_secret()
    adopt_suspects(home.database, home.settings.suspects)
    with ExitStack() as stack:
        worker = Worker(home, _name(home, stack))
        beat(home.database, "worker", worker.name)
        stack.enter_context(workflows.running(lambda: worker.home, worker.name))
        stop = threading.Event()
        ticker = threading.Thread(target=worker.run, args=(stop,), name="watcher", daemon=True)
        ticker.start()
        stack.callback(ticker.join, 5)
        stack.callback(stop.set)
        yield worker
