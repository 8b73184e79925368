"""Registered endpoints."""

from sqlalchemy import Engine, insert, select
from sqlalchemy.exc import IntegrityError

from dyemark.errors import InputError
from dyemark.store.tables import suspects
from dyemark.suspects import Suspect


def add_suspect(database: Engine, suspect: Suspect) -> None:
    try:
        with database.begin() as connection:
            connection.execute(insert(suspects).values(suspect.model_dump()))
    except IntegrityError:
        raise InputError(f"there is already a suspect {suspect.name}; choose another name") from None


def list_suspects(database: Engine) -> list[Suspect]:
    with database.connect() as connection:
        return [Suspect(**row) for row in connection.execute(select(suspects).order_by("name")).mappings()]


def get_suspect(database: Engine, name: str) -> Suspect:
    with database.connect() as connection:
        row = connection.execute(select(suspects).filter_by(name=name)).mappings().first()
    if row is None:
        raise InputError(f"there is no suspect {name}; register it with `dyemark suspects add`")
    return Suspect(**row)
