"""Amendments to commitments, and the pools that plans name. Both are only ever added."""

from collections.abc import Sequence

from sqlalchemy import Connection, Engine, select

from dyemark.commitments import Amendment
from dyemark.store import upsert
from dyemark.store.tables import amendments, pools


def add_amendments(connection: Connection, added: Sequence[Amendment]) -> None:
    """One that exists keeps its first date."""
    names = set(amendments.c.keys())
    if rows := [one.model_dump(include=names) | {"record": one.model_dump(mode="json")} for one in added]:
        connection.execute(upsert(connection, amendments).on_conflict_do_nothing(), rows)


def list_amendments(database: Engine) -> list[Amendment]:
    """Oldest first."""
    with database.connect() as connection:
        found = [Amendment(**record) for record in connection.scalars(select(amendments.c.record))]
    return sorted(found, key=lambda one: one.at)


def disclosed_keys(database: Engine) -> set[str]:
    with database.connect() as connection:
        return set(connection.scalars(select(amendments.c.key).filter_by(kind="disclosure")))


def add_pool(connection: Connection, digest: str, listing: str) -> None:
    connection.execute(
        upsert(connection, pools).on_conflict_do_nothing(), {"digest": digest, "listing": listing}
    )


def find_pool(database: Engine, digest: str) -> str | None:
    with database.connect() as connection:
        listing: str | None = connection.scalar(select(pools.c.listing).filter_by(digest=digest))
    return listing
