"""Making a home: anew, or from a backup."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from sqlalchemy import Engine

from dyemark.backups import Backup, read_backup, write_backup
from dyemark.errors import InputError
from dyemark.files import new_file, open_text
from dyemark.home import Home
from dyemark.keyring import StoredKey, require_secret
from dyemark.keys import SECRET_VARIABLE, Secret
from dyemark.marks import Record
from dyemark.models.tokenizer import Tokenizer
from dyemark.policy import Layer
from dyemark.progress import Progress, silent
from dyemark.settings import Settings
from dyemark.store import open_database, writing
from dyemark.store.commitments import list_amendments
from dyemark.store.keys import list_keys, write_keys
from dyemark.store.seals import restore_seals
from dyemark_gateway.actions import keys, seals, strengths

_HEADER = "# dyemark's settings. Every field is described in docs/reference.md.\n"


class NewHome(Record):
    home: str
    model: str
    keys: list[StoredKey]
    gateway_key: str


def init(
    home: Home,
    model: str,
    layers: Sequence[Layer | strengths.Untuned],
    progress: Progress = silent,
    **more: Any,
) -> NewHome:
    """Write settings, master secret, database and house keys: all of them, or none. `more` are settings."""
    for file in home.secret_file, home.database_file, home.settings_file:
        if file.exists():
            raise InputError(f"{file} exists, and init never overwrites; use this home, or set DYEMARK_HOME")
    folder = str(Path(model).resolve()) if model and Path(model).is_dir() else None
    ready = tuple(layer for layer in layers if isinstance(layer, Layer))
    settings = Settings(model=model, model_path=folder, marks=ready or (Layer(),), **more)
    secret = home.secret if home.given_secret else Secret.generate()
    tokenizer = Tokenizer(folder or model)
    if len(ready) < len(layers):
        from dyemark.models.causal import CausalModel

        loaded, asked = CausalModel(folder or model, tokenizer), strengths.pool_prompts()
        [steering] = strengths.tune_steering(loaded, asked, 1, strengths.BUDGET, progress).marks
        marks = tuple(layer if isinstance(layer, Layer) else steering for layer in layers)
        settings = settings.model_copy(update={"marks": marks})
    written = dict.fromkeys(("model", "model_path", "marks", *more), True) | {"policy": {"mode"}}
    fields = settings.model_dump(mode="json", include=written, exclude_none=True)

    def commit(database: Engine) -> list[StoredKey]:
        if list_keys(database, derivable=False):
            raise InputError(
                "that database has keys, and init never overwrites; copy the home that made them"
            )
        return keys.add_house_keys(database, secret, settings.marks, tokenizer.fingerprint)

    made = _build(home, secret, _HEADER + yaml.safe_dump(fields, sort_keys=False), commit)
    return NewHome(home=str(home.path), model=model, keys=made, gateway_key=secret.api_key("gateway"))


def backup(home: Home, path: Path, passphrase: str) -> list[StoredKey]:
    stored = keys.list_all(home)
    with open_text(home.settings_file) as file:
        saved = Backup(
            secret=home.secret.material.hex(),
            settings=file.read(),
            keys=stored,
            seals=seals.list_all(home),
            amendments=list_amendments(home.database),
        )
    write_backup(path, saved, passphrase)
    return stored


def restore(home: Home, path: Path, passphrase: str) -> list[StoredKey]:
    """Bring back whichever of secret, settings, database, keys and seals are missing, and replace nothing."""
    saved = read_backup(path, passphrase)
    secret = Secret.parse(saved.secret, str(path))
    if (home.given_secret or home.secret_file.exists()) and home.secret != secret:
        source = SECRET_VARIABLE if home.given_secret else home.secret_file
        raise InputError(f"{source} holds another master secret than the backup; restore into an empty home")

    def merge(database: Engine) -> list[StoredKey]:
        require_secret(secret, list_keys(database, derivable=False))
        with writing(database).begin() as connection:
            write_keys(
                connection, saved.keys, [key for key in saved.keys if key.retired_at], saved.amendments
            )
        restore_seals(database, saved.seals)
        return list_keys(database)

    return _build(home, secret, saved.settings, merge, keep=True)


def _build(
    home: Home, secret: Secret, settings: str, fill: Callable[[Engine], list[StoredKey]], keep: bool = False
) -> list[StoredKey]:
    """Draft the files beside the home and link them in. With `keep`, those that exist stay, and are used."""
    try:
        home.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.path) as scratch, ExitStack() as undo:
            draft, home = Home(Path(scratch)), copy.copy(home)  # The caller's home caches nothing of this.

            def link(file: Path) -> None:
                if not (keep and file.exists()):
                    file.hardlink_to(
                        draft.path / file.name
                    )  # Unlike a rename, it fails if another came first.
                    undo.callback(file.unlink)

            # All that is slow comes before the first link, so that a kill leaves no half of a home.
            for file, text in (
                (draft.secret_file, secret.material.hex() + "\n"),
                (draft.settings_file, settings),
            ):
                with new_file(file, private=file == draft.secret_file) as out:
                    out.write(text.encode())
            open_database(draft.database_file).dispose()
            if not home.given_secret:
                link(home.secret_file)
            link(home.settings_file)
            if not home.settings.database_url_env:
                link(home.database_file)
            # Last, since a shared database can't be taken back, and its keys are lost without the secret.
            database = open_database(home.database_place)
            try:
                stored = fill(database)
            finally:
                database.dispose()
            undo.pop_all()
    except OSError as error:
        raise InputError(
            f"{home.path}: {error.strerror}; set DYEMARK_HOME to a folder you can write"
        ) from None
    return stored
