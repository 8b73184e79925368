"""Who asked for a `check` from afar, and when. No text is kept."""

from datetime import timedelta

from sqlalchemy import Engine, func, insert, select

from dyemark.findings import now
from dyemark.store import writing
from dyemark.store.tables import checks


def admit_check(database: Engine, caller: str, characters: int, per_hour: int) -> bool:
    """Record it, unless all callers together have had so many in the last hour."""
    recent = select(func.count()).where(checks.c.at > now() - timedelta(hours=1))
    with writing(database).begin() as connection:
        if admitted := connection.execute(recent).scalar_one() < per_hour:
            connection.execute(insert(checks).values(at=now(), caller=caller, characters=characters))
    return admitted
