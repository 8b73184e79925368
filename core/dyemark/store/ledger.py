"""Who was served under which key, as counts per hour."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Engine, select
from sqlalchemy.dialects.sqlite import insert

from dyemark.marks import Record
from dyemark.store.tables import ledger

PERIOD_SECONDS = 3600


class Entry(Record):
    period: datetime
    """When the hour began."""
    key: str
    customer: str
    model: str
    delta: float
    requests: int
    tokens: int


def add_entries(database: Engine, entries: Sequence[Entry]) -> None:
    """Add to the counts, all or nothing."""
    statement = insert(ledger)
    sums = {name: ledger.c[name] + statement.excluded[name] for name in ("requests", "tokens")}
    statement = statement.on_conflict_do_update(index_elements=list(ledger.primary_key), set_=sums)
    with database.begin() as connection:
        connection.execute(statement, [entry.model_dump() for entry in entries])


def list_entries(database: Engine, customer: str | None = None, key: str | None = None) -> list[Entry]:
    wanted = {name: value for name, value in (("customer", customer), ("key", key)) if value is not None}
    query = select(ledger).filter_by(**wanted).order_by(*ledger.primary_key)
    with database.connect() as connection:
        return [Entry(**row) for row in connection.execute(query).mappings()]
