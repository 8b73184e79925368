"""The folder that holds one installation's settings, secret and database."""

import copy
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Engine

from dyemark.endpoints import required
from dyemark.errors import InputError
from dyemark.files import open_text, require_file
from dyemark.keyring import Keyring, StoredKey, find_key, require_secret
from dyemark.keys import SECRET_VARIABLE, Key, Secret
from dyemark.marks import Mark
from dyemark.models.tokenizer import Tokenizer
from dyemark.settings import Settings, load_settings
from dyemark.store import open_database
from dyemark.store.commitments import disclosed_keys
from dyemark.store.keys import list_keys
from dyemark.store.ledger import have_marked
from dyemark.yaml_files import MAX_CHARACTERS

HOME_VARIABLE = "DYEMARK_HOME"


class Home:
    def __init__(
        self, path: Path | None = None, environment: Mapping[str, str] = os.environ, keep_models: bool = False
    ) -> None:
        """Unless told to `keep_models`, one leaves memory when the work that needed it ends."""
        self.kept_models: dict[str, Any] | None = {} if keep_models else None
        self.derived_keys: dict[str, Key] = {}
        """Customers' keys by ID, which take longer to read and derive than to test."""
        self.given_secret = environment.get(SECRET_VARIABLE, "")
        """The environment's master secret, which stands in for the file."""
        try:
            self.path = (path or Path(environment.get(HOME_VARIABLE) or ".")).expanduser().absolute()
        except RuntimeError:
            raise InputError(f"{HOME_VARIABLE}: its ~ names no user; write the whole path") from None
        self.settings_file = self.path / "dyemark.yaml"
        self.secret_file = self.path / "dyemark.secret"
        self.database_file = self.path / "dyemark.db"
        self.classifiers_file = self.path / "classifiers.skops"
        self.shadow_folder = self.path / "shadow"
        self.twins_folder = self.path / "twins"
        """Proposals that wait for their author."""
        self.reports_folder = self.path / "reports"
        self.watcher_file = self.path / "watcher.db"
        self.run_folder = self.path / "run"
        self.gateway_file = self.run_folder / "gateway.url"
        """There while `up` runs."""
        self._read: bytes | None = None

    @cached_property
    def settings(self) -> Settings:
        if not self.settings_file.exists():
            raise InputError(
                f"{self.path} has no dyemark.yaml; run `dyemark init --model NAME`, or set {HOME_VARIABLE}"
            )
        self._read = self._settings_text()
        return load_settings(self.settings_file)

    def _settings_text(self) -> bytes:
        with require_file(self.settings_file), self.settings_file.open("rb") as file:
            return file.read(4 * MAX_CHARACTERS)

    def reread(self) -> Home:
        """This home while its settings' file is unchanged; else a copy with the same connections."""
        if self._settings_text() == self._read:
            return self
        fresh = copy.copy(self)
        for stale in "settings", "tokenizer":
            vars(fresh).pop(stale, None)
        fresh.settings  # noqa: B018 (refuses an invalid file)
        return fresh

    @cached_property
    def secret(self) -> Secret:
        if self.given_secret:
            return Secret.parse(self.given_secret, SECRET_VARIABLE)
        if not self.secret_file.exists():
            raise InputError(f"{self.secret_file} is missing; restore it, or set {SECRET_VARIABLE}")
        with open_text(self.secret_file) as file:
            return Secret.parse(file.read(), str(self.secret_file))

    @property
    def database_place(self) -> Path | str:
        if variable := self.settings.database_url_env:
            return required(variable, "the URL of dyemark's PostgreSQL database")
        if not (self.database_file.is_file() and self.database_file.stat().st_size):
            raise InputError(f"{self.database_file} is missing or empty; restore it from a backup")
        return self.database_file

    @cached_property
    def database(self) -> Engine:
        return open_database(self.database_place)

    def close(self) -> None:
        """Until its last connection closes, SQLite keeps the newest rows in a file beside the database."""
        if "database" in vars(self):
            self.database.dispose()

    @property
    def spool_folder(self) -> Path:
        return self.path / self.settings.spool.folder

    @property
    def model_source(self) -> str:
        """Where our model's files are: a folder, or a name on the Hugging Face Hub."""
        return str(self.path / self.settings.model_path) if self.settings.model_path else self.settings.model

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model_source)

    def stored_keys(self, derivable: bool = True) -> list[StoredKey]:
        """Oldest first, once their commitments have shown that this is the right secret.

        The `derivable` ones are customers' first keys, which may be very many.
        """
        stored = list_keys(self.database, derivable)
        require_secret(self.secret, [key for key in stored if key.role == "house"])
        return stored

    def require_secret(self) -> None:
        self.stored_keys(derivable=False)

    def keyring(self) -> Keyring:
        return Keyring.of(self.secret, self.stored_keys(derivable=False))

    def house_marks(self) -> list[Mark]:
        """What a request gets when no rule matches it."""
        keyring, marks = self.keyring(), []
        for layer in self.settings.marks:
            if (key := keyring.stored(layer)) is None:
                raise InputError(f"marks: the {layer.scheme} layer has no key; run `dyemark keys create`")
            marks.append(Mark(key=key.spec, delta=layer.delta))
        return marks

    def house_keys(self, ids: Sequence[str] = ()) -> list[Key]:
        """The keys that are named, or else all house keys that may have marked this model's replies.

        Never one that has been disclosed: whoever holds it can plant it.
        """
        stored, disclosed = self.stored_keys(derivable=bool(ids)), disclosed_keys(self.database)
        if known := disclosed.intersection(ids):
            raise InputError(f"key {min(known)} has been disclosed, so it tests no more text; name another")
        specs = [find_key(stored, name).spec for name in dict.fromkeys(ids)]
        if not ids:
            specs = [mark.key for mark in self.house_marks()]
            house = [
                key for key in stored if key.role == "house" and key.spec.tokenizer == specs[0].tokenizer
            ]
            wanted = {layer.shape for layer in self.settings.house_layers}
            used = have_marked(self.database, [key.id for key in house])
            specs += [
                key.spec
                for key in house
                if key.spec not in specs
                and key.id not in disclosed
                and (key.id in used or key.spec.shape in wanted)
            ]
        for spec in specs:
            if spec.tokenizer != self.tokenizer.fingerprint:
                raise InputError(
                    f"key {spec.id} was made for another tokenizer than that of {self.settings.model}; "
                    "set `model` back, or run `dyemark keys create`"
                )
        return [self.secret.key(spec) for spec in specs]
