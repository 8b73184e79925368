"""Users' files: one place for what an ordinary one is, for the errors of a bad one, and for writing one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from dyemark.errors import InputError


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


def sync(file: BinaryIO) -> None:
    """A disk that has no room may say so only now."""
    file.flush()
    os.fsync(file.fileno())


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
                sync(file)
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
    kind = "CSV" if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".csv") else "plain text"
    return InputError(f"{path}: not UTF-8 text; save it as {kind} in UTF-8")
