"""Reading users' files: one place for what an ordinary file is, and for the errors of a bad one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeVar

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
