"""Works, their texts, and the sketches by which copies are known."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from sqlalchemy import Connection, Engine, bindparam, delete, insert, select, update

from dyemark.findings import now
from dyemark.store import upsert
from dyemark.store.tables import seals, sketches, texts, works
from dyemark.works import Work

# Built once: each `in_` leaves its list in a cycle, and a large import would pile those up.
_OWNERS = select(works.c.name).join(sketches).where(sketches.c.hash.in_(bindparam("hashes")))


def owners(connection: Connection, sketch: Sequence[int]) -> Counter[str]:
    """How many of these hashes each work was the first to have, by its name."""
    found: Counter[str] = Counter()
    hashes = iter(sketch)
    while some := list(islice(hashes, 5000)):
        found.update(connection.scalars(_OWNERS, {"hashes": some}))
    return found


def get_work(connection: Connection, id: str) -> Work | None:
    row = connection.execute(select(works).filter_by(id=id)).mappings().first()
    return Work(**row) if row else None


def withdraw_work(connection: Connection, id: str) -> None:
    connection.execute(update(works).filter_by(id=id).values(published=False))


def add_work(connection: Connection, work: Work, text: str, sketch: Sequence[int]) -> None:
    connection.execute(insert(works), work.model_dump())
    connection.execute(insert(texts), {"work": work.id, "text": text})
    if sketch:
        rows = [{"hash": one, "work": work.id} for one in sketch]
        connection.execute(upsert(connection, sketches).on_conflict_do_nothing(), rows)


def list_works(database: Engine) -> list[Work]:
    with database.connect() as connection:
        return [Work(**row) for row in connection.execute(select(works).order_by("name", "id")).mappings()]


def work_text(database: Engine, work: str) -> str:
    with database.connect() as connection:
        return connection.scalar(select(texts.c.text).filter_by(work=work)) or ""


def remove_works(database: Engine, ids: Sequence[str]) -> None:
    """Seals stay."""
    with database.begin() as connection:
        connection.execute(delete(works).where(works.c.id.in_(ids)))


def publish_works(database: Engine, ids: Sequence[str]) -> None:
    with database.begin() as connection:
        connection.execute(update(works).where(works.c.id.in_(ids)).values(published=True))
        waiting = update(seals).where(seals.c.id.in_(ids)).filter_by(published_at=None)
        connection.execute(waiting.values(published_at=now()))
