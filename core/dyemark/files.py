"""Users' files: one place for what an ordinary one is, for the errors of a bad one, and for writing one."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, TypeVar

from pydantic import BaseModel, ValidationError

from dyemark.errors import InputError, first_fault

MAX_ROW_CHARACTERS = 16_000_000

Row = TypeVar("Row", bound=BaseModel)


@contextmanager
def require_file(path: Path) -> Iterator[None]:
    """Around the reading of a file, which must hold something."""
    try:
        if not path.is_file():
            cause = "not a regular file" if path.exists() else "no such file"
            raise InputError(f"{path}: {cause}; give the path of a saved file")
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty; save it again with its contents")
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path and its permissions") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, with or without a byte-order mark, and with any line endings."""
    try:
        with require_file(path), path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise not_text(path) from None


@contextmanager
def new_file(path: Path, private: bool = False, replace: bool = False) -> Iterator[BinaryIO]:
    """Written whole or not at all, and over another file only if told to `replace` it."""
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        draft.touch(0o600 if private else 0o666)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if replace:
                draft.replace(path)
            else:
                path.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; name a new file in a folder that you can write"
        ) from None


def not_text(path: Path) -> InputError:
    return InputError(f"{path}: not UTF-8 text; save it as plain text in UTF-8")


def read_rows(path: Path, shape: type[Row]) -> Iterator[Row]:
    """Stream a JSON Lines file. Blank lines are skipped."""
    for row in rows_or_errors(path, shape):
        if isinstance(row, InputError):
            raise row
        yield row


def rows_or_errors(path: Path, shape: type[Row]) -> Iterator[Row | InputError]:
    """The same, for a reader that goes on after a bad row."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS), ""), start=1):
            try:
                if len(line) == MAX_ROW_CHARACTERS:
                    raise InputError(f"{path}:{number}: a row ends at {len(line):,} characters; split it")
                if line.strip():
                    yield _parse(line.lstrip("\ufeff"), shape)
            except ValidationError as error:
                yield InputError(f"{path}:{number}: {first_fault(error)}")
            except (ValueError, RecursionError):
                fields = ", ".join(f'"{n}": "…"' for n, f in shape.model_fields.items() if f.is_required())
                yield InputError(f"{path}:{number}: not a JSON object; write one a line, as {{{fields}}}")


def _parse(line: str, shape: type[Row]) -> Row:
    row = json.loads(line)
    if not isinstance(row, dict):
        raise ValueError
    return shape.model_validate(row)
