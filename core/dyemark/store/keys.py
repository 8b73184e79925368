"""Keys' public records."""

from collections.abc import Sequence

from sqlalchemy import Connection, Engine, func, or_, select, update

from dyemark.commitments import Amendment
from dyemark.findings import now
from dyemark.keyring import StoredKey
from dyemark.store import upsert
from dyemark.store.commitments import add_amendments
from dyemark.store.tables import keys

# The rest are customers' first keys, which any worker derives for itself.
_UNDERIVABLE = or_(
    keys.c.role == "house", keys.c.epoch > 0, ~keys.c.automatic, keys.c.retired_at.is_not(None)
)


def add_keys(connection: Connection, added: Sequence[StoredKey]) -> None:
    """A key that exists keeps its first commitment."""
    if rows := [key.model_dump() for key in sorted(added, key=lambda key: key.id)]:
        connection.execute(upsert(connection, keys).on_conflict_do_nothing(), rows)


def write_keys(
    connection: Connection,
    added: Sequence[StoredKey] = (),
    retired: Sequence[StoredKey] = (),
    amended: Sequence[Amendment] = (),
) -> None:
    """Add some keys, retire others and amend commitments. What exists already stays as it is."""
    add_amendments(connection, amended)
    add_keys(connection, added)
    for key in added:
        if not key.automatic:
            connection.execute(update(keys).filter_by(id=key.id).values(automatic=False))
    for key in retired:
        live = update(keys).filter_by(id=key.id, retired_at=None)
        connection.execute(live.values(retired_at=key.retired_at or now()))


def list_keys(
    database: Engine, derivable: bool = True, limit: int | None = None, offset: int = 0
) -> list[StoredKey]:
    """Oldest first."""
    query = select(keys).order_by("created_at", "id").limit(limit).offset(offset)
    with database.connect() as connection:
        rows = connection.execute(query if derivable else query.where(_UNDERIVABLE))
        return [StoredKey(**row) for row in rows.mappings()]


def list_holders(database: Engine) -> dict[str, str]:
    """By the ID of each customer's key, oldest first."""
    query = select(keys.c.id, keys.c.customer).filter_by(role="customer").order_by("created_at", "id")
    with database.connect() as connection:
        return {row.id: row.customer for row in connection.execute(query)}


def keys_version(database: Engine) -> tuple[int, ...]:
    """Changes whenever the keys that a worker can't derive do."""
    query = select(func.count(), func.count(keys.c.retired_at), func.count().filter(keys.c.automatic))
    with database.connect() as connection:
        return tuple(connection.execute(query.where(_UNDERIVABLE)).one())
