"""The ledger."""

from contextlib import suppress

from filelock import Timeout

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.store.ledger import Entry, list_entries
from dyemark_middleware.spool import Spool


def open_spool(home: Home) -> Spool:
    return Spool(home.spool_folder, home.settings.spool.max_rows)


def catch_up(home: Home) -> None:
    """Bring in what a gateway on this machine has spooled, where we may."""
    if home.spool_folder.exists():
        database = home.database
        with suppress(InputError, Timeout):
            open_spool(home).ship(database, wait=5)


def entries(
    home: Home, customer: str | None = None, key: str | None = None, limit: int | None = None, offset: int = 0
) -> list[Entry]:
    catch_up(home)
    return list_entries(home.database, customer, key, limit, offset)
