"""The database: tables, migrations, and queries by noun. It holds no secret and no customer text."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError, OperationalError

from dyemark.errors import InputError

MIGRATIONS = Path(__file__).parent / "migrations"


def open_database(path: Path) -> Engine:
    """Open the database, creating or migrating it if need be."""
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 30, "isolation_level": None},
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    known = sorted(file.name.split("_")[0] for file in (MIGRATIONS / "versions").glob("*.py"))
    try:
        with engine.connect() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            revision = connection.scalar(text("SELECT * FROM alembic_version")) if versioned else None
    except OperationalError:
        raise
    except DatabaseError as error:
        raise InputError(f"{path}: {error.orig}; restore it from a backup") from None
    if revision is not None and revision not in known:
        raise InputError(f"{path} was written by a newer dyemark; upgrade this one")
    if revision != known[-1]:
        _migrate(engine)
    return engine


def writing(engine: Engine) -> Engine:
    """The same database, for a transaction that reads before it writes: it takes the write lock first."""
    return engine.execution_options(immediate=True)


def _configure(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _begin(connection: Connection) -> None:
    # Python's driver would begin no transaction before DDL, and a migration must be all or nothing.
    immediate = connection.get_execution_options().get("immediate")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if immediate else "BEGIN")


def _migrate(engine: Engine) -> None:
    from alembic import command
    from alembic.config import Config

    with writing(engine).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
