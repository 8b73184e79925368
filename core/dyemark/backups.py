"""A home's secret, settings, keys and seals in one file, under a passphrase (docs/formats.md)."""

import os
import unicodedata
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import Field

from dyemark.commitments import Amendment
from dyemark.errors import InputError
from dyemark.files import new_file, require_file
from dyemark.keyring import StoredKey
from dyemark.marks import Record
from dyemark.seals import Seal

MIN_PASSPHRASE = 12

_MAGIC = b"dyemark backup 1\n"
_SALT_BYTES, _NONCE_BYTES = 16, 12


class Backup(Record):
    secret: str = Field(repr=False)
    settings: str
    """The text of dyemark.yaml."""
    keys: list[StoredKey]
    seals: list[Seal]
    amendments: list[Amendment]


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    spelled = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return AESGCM(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(spelled))


def write_backup(path: Path, backup: Backup, passphrase: str) -> None:
    if len(passphrase) < MIN_PASSPHRASE:
        raise InputError(
            f"the passphrase is all that guards the secret; use {MIN_PASSPHRASE} characters or more"
        )
    salt, nonce = os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
    sealed = _cipher(passphrase, salt).encrypt(nonce, backup.canonical(), _MAGIC)
    with new_file(path, private=True) as file:
        file.write(_MAGIC + salt + nonce + sealed)


def read_backup(path: Path, passphrase: str) -> Backup:
    with require_file(path), path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(f"{path}: not a backup that this dyemark reads; give one from `keys backup`")
        salt, nonce, sealed = file.read(_SALT_BYTES), file.read(_NONCE_BYTES), file.read()
    try:
        return Backup.model_validate_json(_cipher(passphrase, salt).decrypt(nonce, sealed, _MAGIC))
    except InvalidTag, ValueError:
        raise InputError(f"{path}: the passphrase is wrong or the file is damaged; try again") from None
