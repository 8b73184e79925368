"""The gateway's own disk: ledger counts on their way to the database, its metrics, and a copy of the keys.

It is one SQLite file, which all workers on a machine share.
"""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter
from sqlalchemy import Engine

from dyemark.errors import InputError
from dyemark.keyring import StoredKey
from dyemark.store.ledger import Entry, add_entries

HOUR = 3600
BATCH_ROWS = 2000
_WIDTHS = (24 * HOUR, 7 * 24 * HOUR, 30 * 24 * HOUR, 2**62)
"""A full spool merges its periods into days, then weeks, then months, then one."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS counts (
    batch, period, until, key, customer, model, delta, requests, tokens,
    PRIMARY KEY (batch, period, until, key, customer, model, delta)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS keys (id PRIMARY KEY, record);
CREATE TABLE IF NOT EXISTS metrics (name, labels, value, PRIMARY KEY (name, labels));
CREATE TABLE IF NOT EXISTS keyring (only PRIMARY KEY, records);
PRAGMA user_version = 1;
"""
_ADD = """
INSERT INTO counts VALUES ('', ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET requests = requests + excluded.requests, tokens = tokens + excluded.tokens
"""
_COUNT = "INSERT INTO metrics VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value"
_COLUMNS = "period, until, key, customer, model, delta"

Cell = tuple[int, str, str, str, float]
"""An hour's start, key, customer, model and δ."""
Series = tuple[str, tuple[str, ...]]
"""A metric's name and labels."""

_KEYS = TypeAdapter(list[StoredKey])


class Spool:
    def __init__(self, folder: Path, max_rows: int) -> None:
        self._path, self._max_rows, self._full_at = folder / "spool.db", max_rows, max_rows
        self._shipping = FileLock(folder / "shipping.lock")
        self._settled = ""
        self._delivered: set[str] = set()
        """The keys of the last batch, which need not be sent again."""
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(folder / "opening.lock"):
                # While one connection stays open, closing another costs no checkpoint.
                self._open = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
                self._open.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"{folder}: {error}; set spool.folder to a folder that the gateway can write"
            ) from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")

    def _read(self, query: str) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database:
            return database.execute(query).fetchall()

    def add(
        self,
        counts: Mapping[Cell, Sequence[int]],
        keys: Iterable[StoredKey],
        counters: Mapping[Series, float],
        gauges: Mapping[Series, float],
    ) -> None:
        with self._transaction() as database:
            database.executemany(
                _ADD, [(at, at + HOUR, *cell, *sums) for (at, *cell), sums in counts.items()]
            )
            records = [(key.id, key.model_dump_json()) for key in keys]
            database.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", records)
            for statement, values in (_COUNT, counters), ("REPLACE INTO metrics VALUES (?, ?, ?)", gauges):
                database.executemany(statement, [(n, json.dumps(s), v) for (n, s), v in values.items()])
            if counts:
                self._make_room(database)

    def _make_room(self, database: sqlite3.Connection) -> None:
        [rows] = database.execute("SELECT count(*) FROM counts").fetchone()
        if rows <= self._max_rows:
            self._full_at = self._max_rows
        if rows <= self._full_at:
            return
        for width in _WIDTHS:
            merged = database.execute(
                "SELECT min(period), max(until), key, customer, model, delta, sum(requests), sum(tokens) "
                "FROM counts WHERE batch = '' GROUP BY period / ?, key, customer, model, delta",
                [width],
            ).fetchall()
            if len(merged) <= self._max_rows // 2:
                break
        database.execute("DELETE FROM counts WHERE batch = ''")
        database.executemany(_ADD, merged)
        database.execute(_COUNT, ["ledger_coarsenings", "[]", 1])
        # One row for each customer and key is never given up, even past the limit.
        self._full_at = max(self._max_rows, len(merged) * 5 // 4)

    def ship(self, database: Engine, wait: float = 0) -> None:
        """Move all counts to the database. Raises `filelock.Timeout` while another process is doing so."""
        with self._shipping.acquire(timeout=wait):
            more = bool(self._read("SELECT 1 FROM counts LIMIT 1"))
            while more:
                # Forgotten on a failure, since a database that was restored may lack them.
                delivered, self._delivered = self._delivered, set()
                batch, entries, keys, more = self._claim(delivered)
                add_entries(database, batch, entries, keys, self._settled)
                with self._transaction() as spool:
                    spool.execute("DELETE FROM counts WHERE batch = ?", [batch])
                    if not more:
                        spool.execute("DELETE FROM keys WHERE id NOT IN (SELECT key FROM counts)")
                self._settled, self._delivered = batch, {entry.key for entry in entries}

    def _claim(self, delivered: set[str]) -> tuple[str, list[Entry], list[StoredKey], bool]:
        """A claimed batch never changes, since the database may hold it already."""
        with self._transaction() as spool:
            [batch] = spool.execute("SELECT max(batch) FROM counts").fetchone()
            if not batch:
                batch = secrets.token_hex(16)
                spool.execute(
                    f"UPDATE counts SET batch = ? WHERE batch = '' AND ({_COLUMNS}) IN "
                    f"(SELECT {_COLUMNS} FROM counts LIMIT {BATCH_ROWS})",
                    [batch],
                )
            rows = spool.execute(f"SELECT {_COLUMNS}, requests, tokens FROM counts WHERE batch = ?", [batch])
            entries = [Entry(**dict(zip(Entry.model_fields, row, strict=True))) for row in rows]
            query = "SELECT * FROM keys WHERE id IN (SELECT key FROM counts WHERE batch = ?)"
            records = [record for name, record in spool.execute(query, [batch]) if name not in delivered]
            keys = [StoredKey.model_validate_json(record) for record in records]
            more = spool.execute("SELECT 1 FROM counts WHERE batch = '' LIMIT 1").fetchone()
        return batch, entries, keys, bool(more)

    def metrics(self) -> dict[Series, float]:
        rows = self._read(
            "SELECT * FROM metrics UNION ALL SELECT 'ledger_backlog_rows', '[]', count(*) FROM counts"
        )
        return {(name, tuple(json.loads(labels))): value for name, labels, value in rows}

    def keep_keys(self, keys: list[StoredKey]) -> None:
        """For a worker that starts while the database is away."""
        with self._transaction() as database:
            database.execute("REPLACE INTO keyring VALUES (1, ?)", [_KEYS.dump_json(keys)])

    def kept_keys(self) -> list[StoredKey]:
        return [
            key for [keys] in self._read("SELECT records FROM keyring") for key in _KEYS.validate_json(keys)
        ]
