"""The database: tables, migrations, and queries by noun. It holds no secret and no customer text."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError

from dyemark.errors import InputError, first_line

MIGRATIONS = Path(__file__).parent / "migrations"
LOCK_SECONDS = 30
"""How long a writer waits for another, on SQLite."""

_WRITE_LOCK = int.from_bytes(b"dyemark")
_DISK_ERRORS = "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_READONLY"
_LEAST_ROOM = 1 << 20


def connect(place: Path | str) -> Engine:
    """A SQLite file, or a PostgreSQL URL. Nothing is asked of it yet."""
    if isinstance(place, str):
        return _postgresql(place)
    engine = create_engine(
        URL.create("sqlite", database=str(place)),
        connect_args={"timeout": LOCK_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin_sqlite)
    event.listen(engine, "handle_error", lambda context: _note_disk(context, place.parent))
    return engine


def _postgresql(address: str) -> Engine:
    try:
        url = make_url(address)
    except ArgumentError, ValueError:
        url = URL.create("unreadable")
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError("the database URL is not PostgreSQL's; write it like postgresql://user@host/dyemark")
    # Without these, a server that has vanished would hold a call for a quarter of an hour.
    patience = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
    url = url.set(drivername="postgresql+psycopg", query={**patience, **url.query})
    engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)
    event.listen(engine, "begin", _begin_postgresql)
    return engine


def open_database(place: Path | str) -> Engine:
    return upgrade(connect(place))


def upgrade(engine: Engine) -> Engine:
    """Create or migrate the tables, if need be."""
    known = sorted(file.name.split("_")[0] for file in (MIGRATIONS / "versions").glob("*.py"))
    try:
        with engine.connect() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            revision = connection.scalar(text("SELECT * FROM alembic_version")) if versioned else None
    except OperationalError:
        raise
    except DatabaseError as error:
        raise InputError(
            f"{engine.url.database}: {first_line(error.orig or error)}; restore it from a backup"
        ) from None
    if revision is not None and revision not in known:
        raise InputError(f"{engine.url.database} was written by a newer dyemark; upgrade this one")
    if revision != known[-1]:
        _migrate(engine)
    return engine


def writing(engine: Engine) -> Engine:
    """The same database, for a transaction that reads before it writes: it takes the write lock first."""
    return engine.execution_options(immediate=True)


def upsert(database: Engine | Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that can be told what to do on a conflict."""
    return sqlite.insert(table) if database.dialect.name == "sqlite" else postgresql.insert(table)


def _configure(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _note_disk(context: ExceptionContext, folder: Path) -> None:
    """Even a read needs files beside the database, and SQLite does not say why it could not make them.

    To read without them (`immutable`) would miss the rows in the write-ahead log, and any writer's locks.
    """
    error, elsewhere = (
        context.original_exception,
        "copy the whole folder elsewhere and set DYEMARK_HOME to it",
    )
    if getattr(error, "sqlite_errorname", "").startswith(_DISK_ERRORS):
        with suppress(OSError):
            disk = os.statvfs(folder)
            if not os.access(folder, os.W_OK):
                error.add_note(f"{folder} is read-only, and SQLite writes there even to read; {elsewhere}")
            elif disk.f_bavail * disk.f_frsize < _LEAST_ROOM or (disk.f_files and not disk.f_favail):
                error.add_note(f"the disk of {folder} is full; make room, or {elsewhere}")


def _begin_postgresql(connection: Connection) -> None:
    if connection.get_execution_options().get("immediate"):
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")


def _begin_sqlite(connection: Connection) -> None:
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
