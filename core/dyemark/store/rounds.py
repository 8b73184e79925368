"""Rounds. The false-alarm budget is enforced here, under the database's write lock."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, func, insert, or_, select, update

from dyemark.findings import now
from dyemark.rounds import POTS, YEAR, Round, Step, pot_size, scheduled_share
from dyemark.store import upsert, writing
from dyemark.store.suspects import endpoint
from dyemark.store.tables import rounds, steps, suspects
from dyemark.suspects import Party, Suspect

_FIELDS = [rounds.c[name] for name in Round.model_fields]
_SCHEDULED = rounds.c.cause == "schedule"

ROUNDING = 1 + 1e-9
"""Absorbs the error of a sum of shares, and no more."""


def _sharing(suspect: Suspect) -> ColumnElement[bool]:
    """Neither a new name for an endpoint nor a new endpoint for a name refills a budget."""
    return or_(rounds.c.suspect == suspect.name, rounds.c.endpoint == endpoint(suspect))


def start_round(database: Engine, suspect: Suspect, draft: Round) -> Round | None:
    """Store it, with the share that the budget allows: its own, or 0. None if it has been started before.

    A scheduled round gets its share and its number here.
    """
    with writing(database).begin() as connection:
        if connection.scalar(select(rounds.c.id).filter_by(id=draft.id)):
            return None
        if draft.cause == "schedule":
            past = select(func.max(rounds.c.slot), func.count()).where(_sharing(suspect), _SCHEDULED)
            last, number = connection.execute(past).one()
            if last and last >= draft.slot:
                return None
            draft = draft.model_copy(
                update={"share": scheduled_share(suspect, draft.slot, last), "number": number}
            )
        draft = draft.model_copy(update={"party": Party(**suspect.model_dump(include={*Party.model_fields}))})
        used = _used(connection, suspect, draft.started_at)
        if used[draft.pot] + draft.share > pot_size(suspect) * ROUNDING:
            draft = draft.model_copy(update={"share": 0.0})
        used[draft.pot] += draft.share
        connection.execute(insert(rounds).values(draft.model_dump() | {"endpoint": endpoint(suspect)}))
        connection.execute(update(suspects).filter_by(name=suspect.name).values(false_alarms_used=used))
    return draft


def _used(connection: Connection, suspect: Suspect, moment: datetime) -> dict[str, float]:
    sums = (func.coalesce(func.sum(rounds.c.share).filter(which), 0.0) for which in (_SCHEDULED, ~_SCHEDULED))
    query = select(*sums).where(_sharing(suspect), rounds.c.started_at > moment - YEAR)
    return dict(zip(POTS, connection.execute(query).one(), strict=True))


def _rounds(database: Engine, query: Any) -> list[Round]:
    with database.connect() as connection:
        return [Round(**row) for row in connection.execute(query).mappings()]


def get_round(database: Engine, id: str) -> Round:
    return _rounds(database, select(*_FIELDS).filter_by(id=id))[0]


def open_rounds(database: Engine) -> list[Round]:
    """Those that the watcher has yet to finish, oldest first."""
    query = select(*_FIELDS).filter_by(finished_at=None).where(rounds.c.cause != "hand")
    return _rounds(database, query.order_by(rounds.c.started_at, rounds.c.id))


def last_round(database: Engine, suspect: str, causes: Iterable[str]) -> Round | None:
    query = select(*_FIELDS).filter_by(suspect=suspect).where(rounds.c.cause.in_(causes))
    return next(iter(_rounds(database, query.order_by(rounds.c.started_at.desc()).limit(1))), None)


def take_over(database: Engine, stalled: Round) -> None:
    with database.begin() as connection:
        same = update(rounds).filter_by(id=stalled.id, attempt=stalled.attempt)
        connection.execute(same.values(attempt=stalled.attempt + 1))


def finish_round(database: Engine, id: str, attempt: int = 0) -> None:
    with database.begin() as connection:
        connection.execute(
            update(rounds).filter_by(id=id, attempt=attempt, finished_at=None).values(finished_at=now())
        )


def add_step(database: Engine, step: Step) -> None:
    """A step that is taken again after a crash keeps its first record."""
    with database.begin() as connection:
        connection.execute(upsert(connection, steps).on_conflict_do_nothing(), step.model_dump())


def list_steps(database: Engine, suspect: str, limit: int, offset: int = 0) -> list[Step]:
    """Newest first."""
    query = (
        select(steps)
        .join(rounds)
        .where(rounds.c.suspect == suspect)
        .order_by(steps.c.at.desc(), steps.c.name)
    )
    with database.connect() as connection:
        return [Step(**row) for row in connection.execute(query.limit(limit).offset(offset)).mappings()]
