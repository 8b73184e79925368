"""Looks at suspects, every reply that they brought, and what those cost."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Engine, bindparam, func, insert, select

from dyemark.rounds import Look, Round
from dyemark.store import upsert, writing
from dyemark.store.rounds import ROUNDING
from dyemark.store.tables import looks, replies, rounds, spending
from dyemark.transcripts import Reply

_SPENT_IF_CURRENT = (
    select(spending.c.tokens, spending.c.money)
    .select_from(rounds)
    .filter_by(id=bindparam("id"), attempt=bindparam("attempt"), finished_at=None)
    .outerjoin(spending, (spending.c.suspect == rounds.c.suspect) & (spending.c.month == bindparam("month")))
)
"""It runs after every reply, so it is built once."""


class Spent(NamedTuple):
    """In one calendar month, in UTC."""

    tokens: int = 0
    money: float = 0.0


def start_look(database: Engine, look: Look) -> Look | None:
    """The look as it was first stored; None if its round's share can't pay for it."""
    used = select(func.coalesce(func.sum(looks.c.threshold), 0.0)).filter_by(round=look.round)
    with writing(database).begin() as connection:
        if stored := connection.scalar(select(looks.c.record).filter_by(id=look.id)):
            return Look(**stored)
        share = connection.execute(select(rounds.c.share).filter_by(id=look.round)).scalar_one()
        if connection.execute(used).scalar_one() + look.threshold > share * ROUNDING:
            return None
        columns = look.model_dump(include={"id", "round", "threshold"})
        connection.execute(insert(looks).values(record=look.model_dump(mode="json"), **columns))
    return look


def list_looks(database: Engine, round: str) -> list[Look]:
    with database.connect() as connection:
        found = [Look(**one) for one in connection.scalars(select(looks.c.record).filter_by(round=round))]
    return sorted(found, key=lambda look: look.started_at)


def add_reply(database: Engine, look: str, position: int, reply: Reply, suspect: str, money: float) -> Reply:
    """Store and charge it, once however often it comes. Returns the one that is stored."""
    place = {"look": look, "position": position}
    with database.begin() as connection:
        statement = upsert(connection, replies).on_conflict_do_nothing().returning(replies.c.position)
        if connection.scalar(statement, place | {"record": reply.model_dump(mode="json")}) is None:
            return Reply(**connection.execute(select(replies.c.record).filter_by(**place)).scalar_one())
        cost = {"tokens": reply.prompt_tokens + reply.completion_tokens, "money": money}
        row = upsert(connection, spending).values(month=_month(reply.answered_at), suspect=suspect, **cost)
        sums = {name: spending.c[name] + amount for name, amount in cost.items()}
        connection.execute(row.on_conflict_do_update(index_elements=spending.primary_key, set_=sums))
    return reply


def list_replies(database: Engine, look: str) -> dict[int, Reply]:
    """By their places in the plan, in order."""
    query = select(replies.c.position, replies.c.record).filter_by(look=look).order_by(replies.c.position)
    with database.connect() as connection:
        return {position: Reply(**record) for position, record in connection.execute(query)}


def _month(moment: datetime) -> str:
    return f"{moment:%Y-%m}"


def list_spent(database: Engine, moment: datetime) -> dict[str, Spent]:
    with database.connect() as connection:
        rows = connection.execute(select(spending).filter_by(month=_month(moment)))
        return {row.suspect: Spent(row.tokens, row.money) for row in rows}


def spent_if_current(database: Engine, round: Round, moment: datetime) -> Spent | None:
    """None once the round has been ended, or taken over."""
    wanted = {"id": round.id, "attempt": round.attempt, "month": _month(moment)}
    with database.connect() as connection:
        row = connection.execute(_SPENT_IF_CURRENT, wanted).first()
    return None if row is None else Spent(row.tokens or 0, row.money or 0.0)
