import gc
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from dyemark.errors import InputError
from dyemark.findings import Finding
from dyemark.marks import Plan
from dyemark.rounds import YEAR, Look
from dyemark.store import open_database
from dyemark.store.findings import acknowledge, add_finding, list_standings
from dyemark.store.looks import start_look
from dyemark.store.rounds import start_round
from dyemark.store.suspects import add_suspects, list_suspects, set_state
from dyemark.store.tables import metadata
from dyemark.store.works import add_work, owners
from dyemark.suspects import Probing, Suspect
from dyemark.works import Work
from dyemark_detectors.watcher.agenda import draft, due
from tests.support import at_once


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    on_disk = request.param == "sqlite"
    return tmp_path / "100% odd?.db" if on_disk else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(place):
    database = open_database(place)
    yield database
    database.dispose()


def test_the_migrations_build_the_tables(database):
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_or_damaged_database_is_refused(database, place, tmp_path):
    with database.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer dyemark"):
        open_database(place)
    (tmp_path / "other.db").write_text("not a database, but long enough to have a header")
    with pytest.raises(InputError, match="restore it"):
        open_database(tmp_path / "other.db")


RIVAL = Suspect(name="rival", model="m")
MONDAY = datetime(2030, 1, 7, tzinfo=UTC)


def test_rounds_at_once_never_overspend_the_reserve_which_comes_back_after_a_year(database):
    add_suspects(database, [RIVAL])

    def start(days, suspect=RIVAL):
        wanted = draft(suspect, "hand", Probing(), started_at=MONDAY + timedelta(days=days))
        return start_round(database, suspect, wanted).share

    assert sorted(at_once(start, [0] * 70)) == [0] * 20 + [pytest.approx(1e-6)] * 50
    assert not start(364)
    set_state(database, "rival", "removed")
    others = [
        Suspect(name=name, model=model)
        for name, model in (("renamed", "m"), ("rival", "new"), ("other", "n"))
    ]
    for suspect in others:
        add_suspects(database, [suspect])
    assert [bool(start(0, suspect)) for suspect in others] == [False, False, True]
    assert start(366)


@pytest.mark.parametrize(
    "schedules", [["daily"], ["0 0 1 1 *", "monthly", "0 9 * * 1-5", "0 0 1,2 * *", "weekly"]]
)
def test_the_scheduled_budget_lasts_the_year_under_any_schedule_and_any_change_of_it(tmp_path, schedules):
    add_suspects(database := open_database(tmp_path / "db"), [RIVAL])
    [one], started = list_suspects(database), []
    for day in range(430):
        suspect = RIVAL.model_copy(update={"schedule": schedules[day // 40 % len(schedules)]})
        [wanted] = due(
            one.model_copy(update={"suspect": suspect}), Probing(), 0, MONDAY + timedelta(days=day)
        )
        started += filter(None, [start_round(database, suspect, wanted)])
    assert all(round.share > 0 for round in started)
    years = [
        sum(r.share for r in started if timedelta(0) <= last.started_at - r.started_at < YEAR)
        for last in started
    ]
    assert 0.6 * 5e-5 < max(years) <= 5e-5


def test_a_round_is_started_once_and_its_looks_stay_within_its_share(database):
    add_suspects(database, [RIVAL])
    [wanted] = due(list_suspects(database)[0], Probing(), 0, MONDAY)
    [round] = filter(None, at_once(lambda _: start_round(database, RIVAL, wanted), range(8)))

    def look(number):
        plan = Plan(pool="p", planner=1, seed="s")
        fields = {"round": round.id, "method": "counts", "plan": plan, "probing": Probing()}
        return start_look(database, Look(id=str(number), threshold=round.share / 5, **fields))

    assert len(list(filter(None, at_once(look, range(12))))) == 5


def test_an_alert_lasts_until_it_is_acknowledged_and_a_repeat_is_no_news(database):
    add_suspects(database, [RIVAL])

    def find(verdict):
        fields = {
            "origin": "probe",
            "method": "m",
            "calibrated": True,
            "key": "k",
            "tokens": 1,
            "threshold": 1,
        }
        return add_finding(database, Finding(suspect="rival", verdict=verdict, **fields)).id

    def alerting():
        return list_standings(database)[0].alerting

    first = find("detected")
    with pytest.raises(InputError, match="raised no alert"):
        acknowledge(database, find("not_detected"), "")
    find("detected")
    assert alerting() == first
    assert acknowledge(database, first, "seen").acknowledgement.note == "seen"
    find("inconclusive"), find("detected")
    assert alerting() is None
    find("not_detected")
    again = find("detected")
    acknowledge(database, first, "")
    assert alerting() == again
    acknowledge(database, again, "")
    set_state(database, "rival", "removed")
    add_suspects(database, [Suspect(name="rival", model="another")])
    assert find("detected") == alerting()


def test_a_hash_stays_with_its_first_work_and_a_search_leaves_no_cycles(database):
    hashes = [-(2**63), 2**63 - 1, 7, 8]
    with database.begin() as connection:
        for name, sketch in ("first", hashes[:2]), ("second", hashes[1:3]):
            add_work(connection, Work(id=name, name=name, tokens=200), "text", sketch)
        assert owners(connection, hashes) == {"first": 2, "second": 1}
        gc.collect()
        assert owners(connection, hashes[2:]) == {"second": 1}
        assert gc.collect() == 0
