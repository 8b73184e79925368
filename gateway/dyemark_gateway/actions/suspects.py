"""Registering suspects, and connecting to them."""

import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from dyemark.endpoints import required
from dyemark.errors import InputError
from dyemark.files import open_text
from dyemark.home import Home
from dyemark.rounds import Step
from dyemark.rows import Fields, Layout
from dyemark.settings import plainly_spelled
from dyemark.store import suspects as store
from dyemark.store.heartbeats import list_heartbeats
from dyemark.store.rounds import list_steps
from dyemark.suspects import Probing, Provider, Registered, Source, Suspect

if TYPE_CHECKING:
    from dyemark_detectors.client import Client

MAX_IMPORTED = 100_000
PULSE = "Say hello."
PULSE_PROBING = Probing(reply_tokens=16, concurrency=1)


def _api_key(home: Home, suspect: Suspect) -> str | None:
    if suspect.api_key_file:
        with open_text(home.path / suspect.api_key_file) as file:
            key = file.read(8192).strip()
    elif suspect.api_key_env:
        key = required(suspect.api_key_env, "the endpoint's API key")
    else:
        return None
    if not (key.isascii() and key.isprintable() and key):
        raise InputError(
            f"{suspect.api_key_file or suspect.api_key_env}: holds more than an API key, or none"
        )
    return key


def connect(home: Home, suspect: Suspect, source: Source) -> Client:
    """What an API caller added reaches only the keys and addresses that `control` allows."""
    from dyemark_detectors.client import Client
    from dyemark_detectors.wire import Fence

    if source != "api":
        return Client(suspect, _api_key(home, suspect))
    control = home.settings.control
    if suspect.api_key_file or suspect.api_key_env not in (None, *control.api_keys):
        raise InputError(
            "through the API, a key must be a variable that control.api_keys lists; add it there"
        )
    if not suspect.url and suspect.model.partition("/")[0] not in get_args(Provider):
        raise InputError(f"through the API, give a url, or a model of {', '.join(get_args(Provider))}")
    host = control.api_keys.get(suspect.api_key_env or "")
    return Client(suspect, _api_key(home, suspect), Fence(host and host.lower(), control.private_networks))


def add(home: Home, suspect: Suspect, source: Source = "cli", check: bool = True) -> Registered:
    """With `check`, one short call must succeed first."""
    adopt(home)
    store.require_new(home.database, suspect)
    if check or source == "api":
        client = connect(home, suspect, source)
        if check and (reply := client.ask(PULSE, PULSE_PROBING).result()).outcome == "failed":
            raise InputError(f"{suspect.name} was not added: {reply.fault}")
    else:
        _require_priced(suspect)
    store.add_suspects(home.database, [suspect], source)
    return store.get_suspect(home.database, suspect.name)


def _require_priced(suspect: Suspect) -> None:
    """Refuses an unknown provider, and a cap on money without prices."""
    if not suspect.url or suspect.monthly_money is not None:
        from dyemark_detectors.client import prices

        prices(suspect)


def _from_row(row: Fields) -> Fields:
    """A table has one cell for the methods, and a column for each price."""
    fields: Fields = {name: value.strip() if isinstance(value, str) else value for name, value in row.items()}
    if isinstance(methods := fields.get("methods"), str):
        fields["methods"] = re.findall(r"\w+", methods)
    cells = {side: fields.pop(f"{side}_price", "") for side in ("input", "output")}
    if prices := {side: cell for side, cell in cells.items() if cell not in ("", None)}:
        fields["prices"] = prices
    return dict(plainly_spelled(fields))


def add_from(home: Home, path: Path) -> list[Suspect]:
    """All the rows of a file, or none. Nothing is called: each one's first pulse shows its faults."""
    listed = list(islice(Layout(Suspect, _from_row).read(path), MAX_IMPORTED + 1))
    if not 1 <= len(listed) <= MAX_IMPORTED:
        raise InputError(f"{path}: give from 1 to {MAX_IMPORTED:,} suspects, one a row")
    for place, suspect in enumerate(listed):
        _require_priced(suspect)
        if suspect.api_key_file:
            listed[place] = suspect.model_copy(
                update={"api_key_file": str(path.absolute().parent / Path(suspect.api_key_file).expanduser())}
            )
    adopt(home)
    store.add_suspects(home.database, listed)
    return listed


def adopt(home: Home) -> None:
    """Bring in the suspects of dyemark.yaml.

    Once a watcher works on this database, only it changes or removes them: our copy of the file may be old.
    """
    store.adopt_suspects(
        home.database, home.settings.suspects, only_new=bool(list_heartbeats(home.database, "worker"))
    )


def get(home: Home, name: str) -> Registered:
    adopt(home)
    return store.get_suspect(home.database, name)


def list_all(home: Home) -> list[Registered]:
    adopt(home)
    return store.list_suspects(home.database)


def pause(home: Home, name: str, paused: bool = True) -> Registered:
    get(home, name)
    store.set_state(home.database, name, "paused" if paused else "active")
    return store.get_suspect(home.database, name)


def remove(home: Home, name: str) -> Registered:
    """Its findings, its alerts and what it has used of its budgets all stay."""
    if (found := get(home, name)).source == "settings":
        raise InputError(f"{name} comes from dyemark.yaml; remove it there")
    store.set_state(home.database, name, "removed")
    return found.model_copy(update={"state": "removed"})


def log(home: Home, name: str, limit: int, offset: int = 0) -> list[Step]:
    get(home, name)
    return list_steps(home.database, name, limit, offset)
