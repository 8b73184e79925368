from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy.exc import IntegrityError, OperationalError

from dyemark.keyring import Keyring
from dyemark.marks import Plan
from dyemark.policy import Layer
from dyemark.store import open_database
from dyemark.store.keys import list_keys
from dyemark.store.ledger import add_entries, list_entries
from dyemark_middleware import spool as spooling
from dyemark_middleware.spool import HOUR, Spool
from tests.support import SECRET, at_once

KEYRING = Keyring(SECRET, [], "t", Plan(pool="p", planner=1, seed="s"))
START = 1_800_000_000 // (24 * HOUR) * 24 * HOUR


@pytest.fixture
def database(postgres):
    database = open_database(postgres.new_database())
    yield database
    database.dispose()


def serve(spool, hour, customers):
    keys = [KEYRING.current(Layer(), f"team:{number}") for number in customers]
    spool.add({(START + hour * HOUR, key.id, key.customer, "m", 1.0): (1, 10) for key in keys}, keys, {}, {})


def totals(database):
    requests = Counter()
    for entry in list_entries(database):
        assert entry.tokens == 10 * entry.requests
        requests[entry.customer] += entry.requests
    return requests


def test_a_full_spool_merges_hours_and_forgets_no_customer(tmp_path, database):
    spool = Spool(tmp_path, max_rows=100)
    for hour in range(72):
        serve(spool, hour, range(10))
        assert spool.metrics()["ledger_backlog_rows", ()] <= 100
    assert spool.metrics()["ledger_coarsenings", ()] >= 1
    serve(spool, 72, range(10, 300))
    assert spool.metrics()["ledger_backlog_rows", ()] == 300
    spool.ship(database)
    assert totals(database) == {f"team:{number}": 72 if number < 10 else 1 for number in range(300)}
    [entry] = list_entries(database, "team:0")
    assert (entry.period.timestamp(), entry.until - entry.period) == (START, timedelta(hours=72))
    assert len(list_keys(database)) == 300
    assert spool.metrics()["ledger_backlog_rows", ()] == 0


def test_a_batch_whose_commit_was_not_heard_counts_once(tmp_path, database, monkeypatch):
    def unheard(*arguments):
        add_entries(*arguments)
        raise OperationalError("COMMIT", None, ConnectionResetError())

    serve(Spool(tmp_path, 100), 0, range(3))
    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(spooling, "add_entries", unheard)
        Spool(tmp_path, 100).ship(database)
    restarted = Spool(tmp_path, 100)
    serve(restarted, 0, range(2))
    restarted.ship(database)
    assert totals(database) == {"team:0": 2, "team:1": 2, "team:2": 1}


def test_workers_on_several_machines_add_up_in_one_database(tmp_path, database, monkeypatch):
    monkeypatch.setattr(spooling, "BATCH_ROWS", 7)

    def work(number):
        spool = Spool(tmp_path / str(number % 3), 1000)
        for _ in range(5):
            serve(spool, 0, range(20))
            spool.ship(database, wait=60)

    at_once(work, range(6))
    assert totals(database) == {f"team:{number}": 30 for number in range(20)}


def test_a_database_restored_without_a_key_gets_it_again(tmp_path, database):
    spool = Spool(tmp_path, 100)
    serve(spool, 0, range(2))
    spool.ship(database)
    with database.begin() as connection:
        connection.exec_driver_sql("DELETE FROM ledger; DELETE FROM keys")
    serve(spool, 1, range(2))
    with pytest.raises(IntegrityError):
        spool.ship(database)
    spool.ship(database)
    assert totals(database) == {"team:0": 1, "team:1": 1}
