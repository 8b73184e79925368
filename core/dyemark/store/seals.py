"""Seals, which are never removed."""

from collections.abc import Sequence

from sqlalchemy import Connection, Engine, func, insert, select

from dyemark.seals import Seal
from dyemark.store import writing
from dyemark.store.tables import seals, works
from dyemark.works import Work


def add_seal(connection: Connection, seal: Seal) -> None:
    """It is listed among the works too."""
    record = seal.model_dump(mode="json", exclude={"published_at"})
    connection.execute(insert(seals).values(id=seal.id, record=record, published_at=seal.published_at))
    work = Work(id=seal.id, name=seal.name, published=bool(seal.published_at), sealed=True, tokens=0)
    connection.execute(insert(works).values(work.model_dump()))


def list_seals(connection: Connection) -> list[Seal]:
    rows = connection.execute(select(seals.c.record, seals.c.published_at).order_by(seals.c.id))
    return [Seal(**record, published_at=published_at) for record, published_at in rows]


def count_seals(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(seals)).scalar_one()


def restore_seals(database: Engine, saved: Sequence[Seal]) -> None:
    with writing(database).begin() as connection:
        known = {seal.id for seal in list_seals(connection)}
        for seal in saved:
            if seal.id not in known:
                add_seal(connection, seal)
