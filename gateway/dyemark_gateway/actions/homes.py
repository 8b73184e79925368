"""Making a home."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.keys import Secret
from dyemark.marks import Record
from dyemark.models.tokenizer import Tokenizer
from dyemark.settings import Layer, Settings
from dyemark.store import open_database
from dyemark.store.keys import StoredKey
from dyemark_gateway.actions.keys import add_house_keys

_HEADER = "# dyemark's settings. Every field is described in docs/reference.md.\n"


class NewHome(Record):
    home: str
    model: str
    keys: list[StoredKey]
    gateway_key: str


def init(home: Home, model: str, layers: Sequence[Layer], **more: Any) -> NewHome:
    """Write settings, master secret, database and house keys: all of them, or none. `more` are settings."""
    files = [home.secret_file, home.database_file, home.settings_file]
    for file in files:
        if file.exists():
            raise InputError(f"{file} exists, and init never overwrites; use this home, or set DYEMARK_HOME")
    folder = str(Path(model).resolve()) if model and Path(model).is_dir() else None
    settings = Settings(model=model, model_path=folder, marks=tuple(layers), **more)
    secret = home.secret if home.given_secret else Secret.generate()
    if home.given_secret:
        files.remove(home.secret_file)
    tokenizer = Tokenizer(folder or model)
    try:
        home.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.path) as scratch, ExitStack() as undo:
            draft = Home(Path(scratch))
            if home.secret_file in files:
                draft.secret_file.touch(mode=0o600)
                draft.secret_file.write_text(secret.material.hex() + "\n")
            fields = settings.model_dump(mode="json", include={"model", "model_path", "marks", *more})
            fields = {name: value for name, value in fields.items() if value is not None}
            draft.settings_file.write_text(_HEADER + yaml.safe_dump(fields, sort_keys=False), "utf-8")
            database = open_database(draft.database_file)
            keys = add_house_keys(database, secret, settings.marks, tokenizer.fingerprint)
            database.dispose()
            # Unlike a rename, a link fails if another `init` came first.
            for file in files:
                file.hardlink_to(draft.path / file.name)
                undo.callback(file.unlink)
            undo.pop_all()
    except OSError as error:
        raise InputError(
            f"{home.path}: {error.strerror}; set DYEMARK_HOME to a folder you can write"
        ) from None
    return NewHome(home=str(home.path), model=model, keys=keys, gateway_key=secret.api_key("gateway"))
