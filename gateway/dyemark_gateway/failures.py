"""Other libraries' errors that are no fault of ours, in our words. Every interface reports these alike."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError

from dyemark.errors import DyemarkError, InputError, first_fault, first_line
from dyemark.extras import missing


def explained(error: Exception) -> DyemarkError | None:
    if isinstance(error, DyemarkError):
        return error
    if isinstance(error, ValidationError):
        return InputError(first_fault(error))
    if isinstance(error, ModuleNotFoundError):
        return missing(error.name)
    if isinstance(error, DBAPIError | sqlite3.Error):
        cause = getattr(error, "orig", None) or error
        # The store notes what it found wrong with the disk.
        advice = getattr(cause, "__notes__", ["check that it runs, has room and can be written"])[0]
        return DyemarkError(f"the database failed ({first_line(cause)}); {advice}")
    if isinstance(error, OSError) and error.strerror:
        return DyemarkError(f"{error.filename or 'a file'}: {error.strerror}; check its disk and permissions")
    return None


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (ours := explained(error)) is None or ours is error:
            raise
        raise ours from None
