"""Real `dyemark watch` processes on PostgreSQL: how fast they ask, and what killing them loses."""

import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from dyemark.findings import now
from dyemark.store import tables
from dyemark.store.findings import list_findings
from dyemark.store.looks import list_looks, list_replies, list_spent
from dyemark.store.rounds import open_rounds
from dyemark_detectors.watcher.planner import LOOKS
from tests.rigs.postgres import Postgres
from tests.rigs.proxy import make_home
from tests.rigs.third_party import third_party
from tests.rigs.writers import writer
from tests.support import DYEMARK, SECRET, Cli, eventually

REPLY_TOKENS = 40


@contextmanager
def _rig(
    count: int, replies: int, seconds: float, concurrency: int, **watcher: Any
) -> Iterator[tuple[Any, ...]]:
    with Postgres() as postgres, third_party() as mock, tempfile.TemporaryDirectory() as folder:
        os.environ["BENCH_DATABASE"] = postgres.new_database()
        probing = {
            "tokens": replies * REPLY_TOKENS,
            "reply_tokens": REPLY_TOKENS,
            "concurrency": concurrency,
            "method": "counts",
        }
        listed = [{"name": f"s{n}", "model": f"s{n}", "url": mock.url} for n in range(count)]
        settings = {"probing": probing, "suspects": listed, "watcher": {"pulse_minutes": 0, **watcher}}
        home, write = (
            make_home(Path(folder), SECRET, database_url_env="BENCH_DATABASE", **settings),
            writer(mock),
        )
        mock.times = []

        def answer(body: Any) -> Any:
            mock.times.append(time.monotonic())
            time.sleep(seconds)
            return write(body)

        mock.answer = answer
        yield postgres, mock, home


def throughput(count: int = 50, replies: int = 48, seconds: float = 2) -> dict[str, float]:
    """Whole rounds on one worker, from the first call to the last finding."""
    with _rig(count, replies, seconds, 1) as (_, mock, home), Cli(home.path).serving("watch"):
        assert eventually(lambda: len(mock.times) == count * replies, 900)
        assert eventually(lambda: len(list_findings(home.database)) == count)
        rate = count * replies / (time.monotonic() - mock.times[0])
    return {"replies_a_second": rate, "ideal": count / seconds}


def chaos(kills: int = 50, count: int = 8, replies: int = 400, concurrency: int = 2) -> dict[str, int]:
    with (
        _rig(count, replies, 1.5, concurrency, lease_seconds=15, rounds=3) as (postgres, mock, home),
        ExitStack() as stack,
    ):
        cli, chance = Cli(home.path), random.Random(0)

        def start() -> subprocess.Popen[bytes]:
            process = subprocess.Popen([DYEMARK, "watch"], env=cli.environment, stdout=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        workers, at_work = [start() for _ in range(3)], 0
        time.sleep(20)
        for kill in range(kills):
            time.sleep(chance.uniform(2, 10))
            # Mostly the oldest, which is at work; now and then one that is still starting.
            victim = workers.pop(chance.choice([0, 0, 0, 1, 2]))
            at_work += bool(open_rounds(home.database))
            victim.kill()
            victim.wait()
            workers.append(start())
            if kill == kills // 2:
                postgres.crash()
                time.sleep(3)
                postgres.start()

        def done() -> bool:
            # A worker that starts while the database is away exits, and its supervisor starts it again.
            workers[:] = [one if one.poll() is None else start() for one in workers]
            return not open_rounds(home.database)

        assert eventually(done, 1200)
        return _audit(home, mock, count, replies) | {
            "kills": kills,
            "kills_during_rounds": at_work,
            "most_in_flight": (kills + 1) * 3 * concurrency,
        }


def _audit(home: Any, mock: Any, count: int, each: int) -> dict[str, int]:
    findings, spent, wrong = list_findings(home.database), list_spent(home.database, now()), 0
    asked = Counter((body["model"], body["messages"][0]["content"]) for _, body in mock.requests)
    with home.database.connect() as connection:
        rows = [
            connection.scalar(select(func.count()).select_from(t))
            for t in (tables.rounds, tables.looks, tables.replies)
        ]
    wrong += sum(abs(have - count * wanted) for have, wanted in zip(rows, (1, LOOKS, each), strict=True))
    wrong += abs(len(findings) - count) + count - len({finding.suspect for finding in findings})
    for finding in findings:
        looks = list_looks(home.database, finding.round)
        stored = Counter(
            (finding.suspect, r.prompt)
            for look in looks
            for r in list_replies(home.database, look.id).values()
        )
        wrong += (
            stored.total()
            - len(stored)
            + len({call for call in asked if call[0] == finding.suspect} ^ {*stored})
        )
        wrong += (finding.verdict, finding.tokens) != ("not_detected", each * REPLY_TOKENS)
        wrong += spent[finding.suspect].tokens != each * (7 + REPLY_TOKENS)
    return {"lost_or_doubled": wrong, "replies": rows[2], "paid_again": asked.total() - len(asked)}
