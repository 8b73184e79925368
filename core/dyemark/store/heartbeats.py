"""The latest sign of life of each worker, and the latest results of `doctor` and `drill`."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Engine, delete, select

from dyemark.findings import now
from dyemark.store import upsert
from dyemark.store.tables import heartbeats

Kind = Literal["worker", "doctor", "drill"]


class Heartbeat(NamedTuple):
    at: datetime
    record: dict[str, Any]


def beat(database: Engine, kind: Kind, name: str, **record: Any) -> None:
    fields = {"at": now(), "record": record}
    with database.begin() as connection:
        row = upsert(connection, heartbeats).values(kind=kind, name=name, **fields)
        connection.execute(row.on_conflict_do_update(index_elements=heartbeats.primary_key, set_=fields))


def list_heartbeats(database: Engine, kind: Kind) -> dict[str, Heartbeat]:
    with database.connect() as connection:
        rows = connection.execute(select(heartbeats).filter_by(kind=kind))
        return {row.name: Heartbeat(row.at, row.record) for row in rows}


def forget_workers(database: Engine, before: datetime) -> None:
    with database.begin() as connection:
        connection.execute(delete(heartbeats).filter_by(kind="worker").where(heartbeats.c.at < before))
