"""Registered endpoints. A removed one keeps its row, and with it its history and its budget."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Engine, select, update

from dyemark.errors import InputError, NotFound
from dyemark.findings import now
from dyemark.schedules import NEVER
from dyemark.store import upsert, writing
from dyemark.store.findings import rearm
from dyemark.store.tables import rounds, suspects
from dyemark.suspects import Registered, Source, State, Suspect

_FIELDS = [suspects.c[name] for name in Registered.model_fields]
_PRESENT = suspects.c.state != "removed"


def endpoint(suspect: Suspect) -> str:
    return f"{suspect.url or ''} {suspect.model}"


def _require_new(connection: Connection, added: Sequence[Suspect], replacing: bool = False) -> None:
    """Each name is one suspect's, and each endpoint has one schedule."""
    query = select(suspects.c.name, suspects.c.endpoint, suspects.c.suspect["schedule"].as_string())
    known = connection.execute(query.where(_PRESENT)).all()
    taken = {row[0] for row in known}
    changed = {suspect.name for suspect in added} if replacing else set()
    watchers = {place: name for name, place, schedule in known if schedule != NEVER and name not in changed}
    for suspect in added:
        if suspect.name in taken and not replacing:
            raise InputError(f"there is already a suspect {suspect.name}; choose another name")
        taken.add(suspect.name)
        if suspect.schedule == NEVER:
            continue
        if (other := watchers.setdefault(endpoint(suspect), suspect.name)) != suspect.name:
            raise InputError(
                f"{suspect.name}: {other} watches that endpoint already; give one the schedule never"
            )


def _write(connection: Connection, suspect: Suspect, source: Source) -> None:
    fields = {"endpoint": endpoint(suspect), "suspect": suspect.model_dump(mode="json"), "source": source}
    if connection.scalar(select(suspects.c.endpoint).filter_by(name=suspect.name)) != fields["endpoint"]:
        rearm(connection, suspect.name)
    fresh = fields | {"state": "active", "added_at": now(), "fault": None}
    row = upsert(connection, suspects).values(
        name=suspect.name, served_models=[], false_alarms_used={}, **fresh
    )
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=fresh, where=~_PRESENT))
    connection.execute(update(suspects).filter_by(name=suspect.name).values(fields))


def require_new(database: Engine, suspect: Suspect) -> None:
    with database.connect() as connection:
        _require_new(connection, [suspect])


def add_suspects(database: Engine, added: Sequence[Suspect], source: Source = "cli") -> None:
    """All of them, or none."""
    with writing(database).begin() as connection:
        _require_new(connection, added)
        for suspect in added:
            _write(connection, suspect, source)


def adopt_suspects(database: Engine, listed: Sequence[Suspect], only_new: bool = False) -> list[Suspect]:
    """Make the suspects that came from the settings those that are `listed`. Returns the new and changed."""
    with database.connect() as connection:
        if {one.suspect for one in _present(connection, source="settings")} == {*listed}:
            return []
    with writing(database).begin() as connection:
        known = {one.suspect.name: one.suspect for one in _present(connection, source="settings")}
        if only_new:
            taken = set(connection.scalars(select(suspects.c.name)))
            listed = [*known.values(), *(suspect for suspect in listed if suspect.name not in taken)]
        for name in known.keys() - {suspect.name for suspect in listed}:
            _set_state(connection, name, "removed")
        changed = [one for one in listed if known.get(one.name) != one]
        _require_new(connection, changed, replacing=True)
        for suspect in changed:
            _write(connection, suspect, "settings")
    return changed


def _present(connection: Connection, **wanted: str) -> list[Registered]:
    query = select(*_FIELDS).where(_PRESENT).filter_by(**wanted).order_by("name")
    return [Registered(**row) for row in connection.execute(query).mappings()]


def list_suspects(database: Engine) -> list[Registered]:
    with database.connect() as connection:
        return _present(connection)


def get_suspect(database: Engine, name: str) -> Registered:
    with database.connect() as connection:
        if not (found := _present(connection, name=name)):
            raise NotFound(f"there is no suspect {name}; register it with `dyemark suspects add`")
    return found[0]


def _set_state(connection: Connection, name: str, state: State) -> None:
    connection.execute(update(suspects).filter_by(name=name).values(state=state))
    if state != "active":
        connection.execute(update(rounds).filter_by(suspect=name, finished_at=None).values(finished_at=now()))


def set_state(database: Engine, name: str, state: State) -> None:
    """Pausing or removing a suspect ends its open rounds."""
    with writing(database).begin() as connection:
        _set_state(connection, name, state)


def note_pulse(database: Engine, name: str, **fields: Any) -> None:
    with database.begin() as connection:
        connection.execute(update(suspects).filter_by(name=name).values(fields))
