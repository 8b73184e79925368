"""Who was served under which key, as counts per period."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Engine, delete, func, select

from dyemark.keyring import StoredKey
from dyemark.marks import Record
from dyemark.store import upsert
from dyemark.store.keys import add_keys
from dyemark.store.tables import ledger, receipts


class Entry(Record):
    period: datetime
    until: datetime
    """An hour after `period`, unless a full spool merged several hours."""
    key: str
    customer: str
    model: str
    delta: float
    """0 in shadow mode, where the reply was not marked."""
    requests: int
    tokens: int


def add_entries(
    database: Engine, batch: str, entries: Sequence[Entry], keys: Sequence[StoredKey], settled: str = ""
) -> None:
    """Add to the counts, all or nothing, and once however often the batch is sent.

    `settled` is an earlier batch that will not be sent again.
    """
    # Workers that lock rows in one order can't deadlock.
    rows = sorted((entry.model_dump() for entry in entries), key=lambda row: tuple(row.values()))
    with database.begin() as connection:
        connection.execute(delete(receipts).filter_by(batch=settled))
        receipt = upsert(connection, receipts).values(batch=batch).on_conflict_do_nothing()
        if connection.scalar(receipt.returning(receipts.c.batch)) is None:
            return
        add_keys(connection, keys)
        statement = upsert(connection, ledger)
        sums = {name: ledger.c[name] + statement.excluded[name] for name in ("requests", "tokens")}
        connection.execute(
            statement.on_conflict_do_update(index_elements=ledger.primary_key, set_=sums), rows
        )


def list_entries(
    database: Engine,
    customer: str | None = None,
    key: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Entry]:
    wanted = {name: value for name, value in (("customer", customer), ("key", key)) if value is not None}
    query = select(ledger).filter_by(**wanted).order_by(*ledger.primary_key).limit(limit).offset(offset)
    with database.connect() as connection:
        return [Entry(**row) for row in connection.execute(query).mappings()]


def have_marked(database: Engine, keys: Sequence[str]) -> set[str]:
    """One row of each is enough, where a house key has millions."""
    marked = select(ledger.c.key).where(ledger.c.delta > 0).limit(1)
    with database.connect() as connection:
        return {key for key in keys if connection.scalar(marked.filter_by(key=key))}


def served_under(database: Engine, key: str) -> tuple[datetime, datetime, int] | None:
    """From when until when it marked, and how many tokens."""
    query = select(func.min(ledger.c.period), func.max(ledger.c.until), func.sum(ledger.c.tokens))
    with database.connect() as connection:
        first, last, tokens = connection.execute(query.where(ledger.c.key == key, ledger.c.delta > 0)).one()
    return first and (first, last, int(tokens))
