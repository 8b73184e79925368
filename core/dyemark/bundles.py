"""An evidence bundle: a zip of plain files under a signed manifest (docs/formats.md).

It comes from an opponent, so it is read in place, within limits, and only as JSON and as numbers.
"""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel, ValidationError

from dyemark.errors import InputError, first_fault, first_line
from dyemark.files import require_file
from dyemark.keys import Key, Secret
from dyemark.marks import Record

FORMAT = 1
MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"
CASE, POOL, TOKENIZER = "case.json", "pool.json", "tokenizer.json"
MAX_BYTES, MAX_FILE_BYTES, MAX_FILES = 1_000_000_000, 128_000_000, 100_000

_NAME = re.compile(r"(\w+/)*\w+\.\w+", re.ASCII)


class TooLarge(InputError):
    """Past a bundle's limits."""


class _Versioned(BaseModel):
    format: int


class Manifest(Record):
    format: int
    signer: str
    files: dict[str, str]
    """The SHA-256 of each."""


def weights_file(number: int) -> str:
    return f"weights/{number}.bin"


def reply_file(look: int, position: int) -> str:
    return f"replies/{look}/{position:07}.json"


def masked(data: bytes, key: Key, finding: str) -> bytes:
    """Its own inverse. A detection's weights are a noisy copy of the key, so only that key opens them."""
    parts = [b"dyemark/1/weights", finding.encode(), key.seed.hex().encode()]
    stream = hashlib.shake_256(b"\n".join(parts)).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _require_small(name: object, files: int, total: int, largest: int) -> None:
    if files > MAX_FILES or total > MAX_BYTES or largest > MAX_FILE_BYTES:
        raise TooLarge(
            f"{name}: too large; a bundle holds up to {MAX_FILES:,} files of {MAX_FILE_BYTES // 10**6} MB, "
            f"and {MAX_BYTES // 10**6:,} MB in all"
        )


def write_bundle(out: BinaryIO, files: Iterable[tuple[str, bytes]], secret: Secret) -> None:
    hashes: dict[str, str] = {}
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        total = 0
        for name, data in files:
            total += len(data) + 150  # with its line of the manifest
            _require_small("the evidence", len(hashes) + 3, total, len(data))
            archive.writestr(name, data)
            hashes[name] = hashlib.sha256(data).hexdigest()
        manifest = Manifest(format=FORMAT, signer=secret.public_signer, files=hashes).canonical()
        archive.writestr(MANIFEST, manifest)
        archive.writestr(SIGNATURE, secret.signer.sign(manifest))


class Bundle:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        sizes = [member.file_size for member in archive.infolist()]
        _require_small(path, len(sizes), sum(sizes), max(sizes, default=0))
        members = [one for one in archive.infolist() if not one.is_dir()]
        self.names = sorted({member.filename for member in members})
        if odd := next((name for name in self.names if not _NAME.fullmatch(name)), None):
            raise self.refusal(f"the path {odd[:80]!r} leaves the bundle's folder, or is no bundle's")
        if len(self.names) < len(members):
            raise self.refusal("it holds two files of one name")
        # The other methods unpack without a bound, whatever size is stated.
        if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise self.refusal("it is packed by another method than deflate")
        if (version := self.parse(MANIFEST, _Versioned).format) != FORMAT:
            raise InputError(f"{path}: its format is {version}, and this dyemark reads {FORMAT}; upgrade it")
        self.manifest = self.parse(MANIFEST, Manifest)

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}; ask for the bundle again")

    def read(self, name: str) -> bytes:
        try:
            with self._archive.open(name) as file:
                return file.read(self._archive.getinfo(name).file_size + 1)
        except KeyError:
            raise self.refusal(f"it has no {name}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
            raise self.refusal(f"{name} is damaged ({first_line(error)})") from None

    def parse[Shape: BaseModel](self, name: str, shape: type[Shape]) -> Shape:
        try:
            return shape.model_validate_json(self.read(name))
        except ValidationError as error:
            raise self.refusal(f"{name}: {first_fault(error).partition(';')[0]}") from None

    def replies[Shape: BaseModel](self, look: int, shape: type[Shape]) -> Iterator[tuple[int, Shape]]:
        """With their places in the plan, in order."""
        for name in self.names:
            if place := re.fullmatch(rf"replies/{look}/(\d{{7}})\.json", name):
                yield int(place[1]), self.parse(name, shape)

    def is_signed(self) -> bool:
        try:
            signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.manifest.signer))
            signer.verify(self.read(SIGNATURE), self.read(MANIFEST))
        except InvalidSignature, ValueError:
            return False
        return True

    def differences(self) -> Iterator[tuple[str, str]]:
        """Each file that was changed, added or dropped since the manifest was made, and which of those."""
        listed, present = self.manifest.files, set(self.names) - {MANIFEST, SIGNATURE}
        for name in sorted(present | listed.keys()):
            if name not in present or name not in listed:
                yield name, "added" if name in present else "dropped"
            elif hashlib.sha256(self.read(name)).hexdigest() != listed[name]:
                yield name, "changed"


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    with require_file(path):
        _require_small(path, 0, path.stat().st_size, 0)
        try:
            archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile, NotImplementedError, ValueError:
            raise InputError(
                f"{path}: cut short, or not a zip file; give one from `dyemark report`"
            ) from None
    with archive:
        yield Bundle(path, archive)
