"""Commands that change keys at the same moment take turns, and report only what is stored."""

import threading
from pathlib import Path

import pytest
from sqlalchemy import event

from dyemark.commitments import Disclosure
from dyemark.errors import InputError
from dyemark.policy import Layer
from dyemark.store.commitments import list_amendments
from dyemark.store.keys import add_keys
from dyemark_gateway.actions import commitments, keys
from tests.rigs.proxy import change_settings, make_home
from tests.support import OTHER_SECRET, SECRET, at_once

WRITES = "BEGIN IMMEDIATE", "SELECT pg_advisory", "INSERT", "UPDATE"


@pytest.fixture(params=["sqlite", "postgresql"])
def home(request, tmp_path, monkeypatch):
    settings = {}
    if request.param == "postgresql":
        monkeypatch.setenv("URL", request.getfixturevalue("postgres").new_database())
        settings = {"database_url_env": "URL"}
    yield (home := make_home(tmp_path, SECRET, **settings))
    home.close()


def race(home, *commands):
    """Each gets as far as its first write before any goes on. Gives their results, or their refusals."""
    barrier, arrived = threading.Barrier(len(commands), timeout=20), set()

    def wait(connection, cursor, statement, *rest):
        if statement.startswith(WRITES) and threading.get_ident() not in arrived:
            arrived.add(threading.get_ident())
            barrier.wait()

    def run(command):
        try:
            return command()
        except InputError as error:
            return str(error)

    event.listen(home.database, "before_cursor_execute", wait)
    done = at_once(run, commands)
    event.remove(home.database, "before_cursor_execute", wait)
    return done


def test_a_rotation_with_a_nonce_beside_one_without_is_stored_or_refused(home):
    commitments.pledge(home)
    [plain], drawn = race(
        home, lambda: keys.rotate(home), lambda: keys.rotate(home, nonce="5f" * 16, party="notary")
    )
    stored = [key.model_copy(update={"retired_at": None}) for key in home.stored_keys()[1:]]
    noted = [one.key for one in list_amendments(home.database) if one.kind == "nonce"]
    if isinstance(drawn, str):
        assert ("keys pledge" in drawn, stored, noted) == (True, [plain], [])
    else:
        assert (stored, noted) == ([*drawn, plain], [drawn[0].id])


def test_pledges_and_disclosures_at_once_report_what_is_stored(home, tmp_path):
    assert race(home, *[lambda: commitments.pledge(home)] * 2) == [list_amendments(home.database)] * 2
    key = home.house_marks()[0].key.id
    done = race(home, *(lambda name=name: commitments.disclose(home, key, tmp_path / name) for name in "ab"))
    assert done[0].successors + done[1].successors == home.stored_keys()[1:]
    dates = {Disclosure.model_validate_json(Path(one.file).read_bytes()).disclosed_at for one in done}
    assert dates == {list_amendments(home.database)[-1].at}


def test_a_key_that_two_create_at_once_is_made_by_one(home):
    assert sorted(race(home, *[lambda: keys.create(home, "acme")] * 2), key=len) == [
        [],
        home.stored_keys()[1:],
    ]
    home = change_settings(home, marks=[{"scheme": "kgw"}])
    assert sorted(race(home, *[lambda: keys.create(home)] * 2), key=len) == [[], home.stored_keys()[2:]]
    with pytest.raises(InputError, match="another master secret"):  # as the later of two inits would
        keys.add_house_keys(home.database, OTHER_SECRET, [Layer()], "another tokenizer")
    home.close()


@pytest.mark.parametrize("home", ["postgresql"], indirect=True)
def test_a_key_that_a_gateway_stores_meanwhile_is_reported_as_stored(home):
    theirs = home.keyring().current(home.settings.policy.customer_mark, "team:acme")
    waiting = [theirs]

    @event.listens_for(home.database, "before_cursor_execute")
    def ship(connection, cursor, statement, *rest):
        if statement.startswith("INSERT INTO keys") and waiting:
            with home.database.begin() as other:
                add_keys(other, [waiting.pop()])

    assert keys.create(home, "acme") == [theirs.model_copy(update={"automatic": False})]
