"""The folder that holds one installation's settings, secret and database."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from sqlalchemy import Engine

from dyemark.errors import InputError
from dyemark.files import open_text
from dyemark.keys import SECRET_VARIABLE, Key, Secret
from dyemark.marks import Mark
from dyemark.models.tokenizer import Tokenizer
from dyemark.settings import Settings, load_settings
from dyemark.store import open_database
from dyemark.store.keys import StoredKey, list_keys

HOME_VARIABLE = "DYEMARK_HOME"


class Home:
    def __init__(self, path: Path | None = None, environment: Mapping[str, str] = os.environ) -> None:
        self.given_secret = environment.get(SECRET_VARIABLE, "")
        """The environment's master secret, which stands in for the file."""
        self.path = (path or Path(environment.get(HOME_VARIABLE) or ".")).expanduser().absolute()
        self.settings_file = self.path / "dyemark.yaml"
        self.secret_file = self.path / "dyemark.secret"
        self.database_file = self.path / "dyemark.db"
        self.run_folder = self.path / "run"

    @cached_property
    def settings(self) -> Settings:
        if not self.settings_file.exists():
            raise InputError(
                f"{self.path} has no dyemark.yaml; run `dyemark init --model NAME`, or set {HOME_VARIABLE}"
            )
        return load_settings(self.settings_file)

    @cached_property
    def secret(self) -> Secret:
        if self.given_secret:
            return Secret.parse(self.given_secret, SECRET_VARIABLE)
        if not self.secret_file.exists():
            raise InputError(f"{self.secret_file} is missing; restore it, or set {SECRET_VARIABLE}")
        with open_text(self.secret_file) as file:
            return Secret.parse(file.read(), str(self.secret_file))

    @cached_property
    def database(self) -> Engine:
        if self.settings and not (self.database_file.is_file() and self.database_file.stat().st_size):
            raise InputError(f"{self.database_file} is missing or empty; restore it from a backup")
        return open_database(self.database_file)

    @property
    def model_source(self) -> str:
        """Where our model's files are: a folder, or a name on the Hugging Face Hub."""
        return str(self.path / self.settings.model_path) if self.settings.model_path else self.settings.model

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model_source)

    def stored_keys(self) -> list[StoredKey]:
        """Every key, oldest first, once its commitment has shown that this is the right secret."""
        stored = list_keys(self.database)
        for key in stored:
            if self.secret.key(key.spec).commitment(key.plan) != key.commitment:
                raise InputError(
                    f"key {key.spec.id} was made from another master secret; "
                    f"restore that one to {self.secret_file}, and check {SECRET_VARIABLE}"
                )
        return stored

    def house_marks(self) -> list[Mark]:
        """What the settings ask for: each layer under the newest house key that fits it."""
        newest = {(key.spec.scheme, key.spec.gamma): key.spec for key in self.stored_keys()}
        marks = []
        for layer in self.settings.marks:
            if (spec := newest.get((layer.scheme, layer.gamma))) is None:
                raise InputError(
                    f"marks: {layer.scheme} with gamma {layer.gamma} has no key; run `dyemark keys create`"
                )
            marks.append(Mark(key=spec, delta=layer.delta))
        return marks

    def house_keys(self, ids: Sequence[str] = ()) -> list[Key]:
        """The keys that are named, or else those in use, checked against our model's tokenizer."""
        known = {key.spec.id: key.spec for key in self.stored_keys()}
        specs = []
        for name in dict.fromkeys(ids or [mark.key.id for mark in self.house_marks()]):
            if name not in known:
                raise InputError(f"there is no key {name}; see `dyemark keys list`")
            specs.append(known[name])
        for spec in specs:
            if spec.tokenizer != self.tokenizer.fingerprint:
                raise InputError(
                    f"key {spec.id} was made for another tokenizer than that of {self.settings.model}; "
                    "set `model` back, or run `dyemark keys create`"
                )
        return [self.secret.key(spec) for spec in specs]
