"""The watcher's work as DBOS workflows.

DBOS queues a round, hands it to one worker, and resumes it when that worker restarts. What a round has done
is in our own tables, so that any worker can go on with it when its first one never comes back.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dbos import DBOS, DBOSPortableJSONSerializer

from dyemark.home import Home
from dyemark.store import rounds as store
from dyemark_gateway.actions import gateways, rounds

ROUNDS, DOCTOR = "rounds", "doctor"
"""Two queues, so that no suspect can hold up the doctor."""

_VERSION = "1"
"""DBOS resumes a workflow only under the version that began it. Raise it when the workflows' steps change."""

_home: Callable[[], Home]


@DBOS.step()
def _take(round_id: str, attempt: int, part: str) -> None:
    home = _home()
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
def take_round(round_id: str, attempt: int) -> None:
    for part in (*rounds.PARTS, "finish"):
        _take(round_id, attempt, part)


@DBOS.step()
def _examine_gateway() -> None:
    gateways.record_health(_home())


@DBOS.workflow(name="doctor")
def doctor() -> None:
    _examine_gateway()


@contextmanager
def running(current: Callable[[], Home], worker: str) -> Iterator[None]:
    """`current` gives the home under its latest settings."""
    global _home
    _home, home = current, current()
    url = home.database.url
    on_disk = url.get_backend_name() == "sqlite"
    DBOS(
        config={
            "name": "dyemark",
            "system_database_url": f"sqlite:///{home.watcher_file}"
            if on_disk
            else url.render_as_string(False),
            "application_version": _VERSION,
            "executor_id": worker,
            "serializer": DBOSPortableJSONSerializer(),  # The default would unpickle the database.
            "sys_db_pool_size": 8,
            "use_listen_notify": False,
            "log_level": "ERROR",
        }
    )
    try:
        DBOS.launch()
        DBOS.register_queue(
            ROUNDS, worker_concurrency=home.settings.watcher.rounds, polling_interval_sec=0.25
        )
        DBOS.register_queue(DOCTOR)
        yield
    finally:
        DBOS.destroy()
