"""The ledger."""

from contextlib import suppress

from filelock import Timeout

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.store.ledger import Entry, list_entries
from dyemark_middleware.spool import Spool

_CUSTOMER_KINDS = ("team:", "user:", "key:")


def customer_name(text: str) -> str:
    """As the ledger writes it. A bare name is a team's ID."""
    name = text if text.startswith(_CUSTOMER_KINDS) else f"team:{text}"
    if not name.partition(":")[2].strip() or not name.isprintable() or len(name) > 200 or ":sk-" in name:
        raise InputError("customer: write a team's ID, user:ID or key:HASH, as in `dyemark ledger`")
    return name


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
    named = customer if customer is None or customer == "unknown" else customer_name(customer)
    return list_entries(home.database, named, key, limit, offset)
