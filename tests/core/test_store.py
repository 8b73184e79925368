from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from dyemark.errors import InputError
from dyemark.findings import now
from dyemark.keys import Plan
from dyemark.settings import Probing
from dyemark.store import open_database
from dyemark.store.looks import start_look
from dyemark.store.suspects import add_suspect
from dyemark.store.tables import metadata
from dyemark.suspects import Look, Suspect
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


def test_looks_at_once_never_overspend_the_budget_which_comes_back_after_a_year(database):
    add_suspect(database, Suspect(name="rival", model="m"))

    def start(days, name="rival"):
        look = Look(
            suspect=name,
            method="counts",
            threshold=1e-6,
            plan=Plan(pool="p", planner=1, seed="s"),
            probing=Probing(),
            started_at=now() + timedelta(days=days),
        )
        return start_look(database, look, 1e-4)

    assert sum(at_once(start, [0] * 120)) == 100
    assert not start(364)
    for name, model in ("renamed", "m"), ("other", "n"):
        add_suspect(database, Suspect(name=name, model=model))
    assert (start(0, "renamed"), start(0, "other")) == (False, True)
    assert start(366)
