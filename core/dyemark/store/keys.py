"""Keys' public records."""

from datetime import datetime
from typing import Literal

from pydantic import Field
from sqlalchemy import Engine, select
from sqlalchemy.dialects.sqlite import insert

from dyemark.findings import now
from dyemark.keys import Plan
from dyemark.marks import KeySpec, Record
from dyemark.store.tables import keys


class StoredKey(Record):
    id: str
    role: Literal["house"]
    spec: KeySpec
    plan: Plan
    commitment: str
    created_at: datetime = Field(default_factory=now)


def add_key(database: Engine, key: StoredKey) -> bool:
    """Store a key unless it exists: its first commitment stands."""
    with database.begin() as connection:
        return connection.execute(insert(keys).values(key.model_dump()).on_conflict_do_nothing()).rowcount > 0


def list_keys(database: Engine) -> list[StoredKey]:
    with database.connect() as connection:
        return [
            StoredKey(**row) for row in connection.execute(select(keys).order_by("created_at")).mappings()
        ]
