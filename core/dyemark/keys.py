"""The master secret, and all that is derived from it."""

import hashlib
import secrets
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from dyemark.errors import InputError
from dyemark.marks import KeySpec, Plan, Shape

SECRET_VARIABLE = "DYEMARK_SECRET"
SECRET_BYTES = 32
SEED_BYTES = 16


@dataclass(frozen=True)
class Key:
    spec: KeySpec
    seed: bytes = field(repr=False)

    def __hash__(self) -> int:
        return hash(self.seed)

    def commitment(self, plan: Plan) -> str:
        """A hash that can be published now and checked once the seed is disclosed."""
        parts = [b"dyemark/1/commitment", self.spec.canonical(), plan.canonical(), self.seed.hex().encode()]
        return hashlib.sha256(b"\n".join(parts)).hexdigest()

    def with_nonce(self, nonce: str) -> Key:
        """Neither whoever pledged this key nor whoever then gave the nonce could choose the result."""
        parts = [b"dyemark/1/nonce", self.seed.hex().encode(), nonce.encode()]
        spec = KeySpec(**dict(self.spec) | {"nonce": nonce})
        return Key(spec, hashlib.sha256(b"\n".join(parts)).digest()[:SEED_BYTES])


def pledged(spec: KeySpec) -> KeySpec:
    """The key that a nonce was mixed into. It never marks."""
    return spec.model_copy(update={"nonce": None})


def decoy(like: KeySpec) -> Key:
    """A new key with the same parameters, which has never marked anything."""
    return Key(like.model_copy(update={"id": "decoy"}), secrets.token_bytes(SEED_BYTES))


@dataclass(frozen=True)
class Secret:
    material: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Secret:
        return cls(secrets.token_bytes(SECRET_BYTES))

    @classmethod
    def parse(cls, text: str, source: str) -> Secret:
        try:
            material = bytes.fromhex(text)
        except ValueError:
            material = b""
        if len(material) != SECRET_BYTES:
            raise InputError(f"{source}: a master secret is 64 hexadecimal digits; restore it from a backup")
        return cls(material)

    def derive(self, label: str, size: int) -> bytes:
        return HKDF(SHA256(), size, salt=None, info=f"dyemark/1/{label}".encode()).derive(self.material)

    def key(self, spec: KeySpec) -> Key:
        if spec.nonce:
            return self.key(pledged(spec)).with_nonce(spec.nonce)
        return Key(spec, self.derive(f"seed/{spec.canonical().decode()}", SEED_BYTES))

    def spec(self, like: Shape, tokenizer: str, epoch: int = 0, customer: str | None = None) -> KeySpec:
        """The ID is derived too: gateway workers agree on it without the database, and outlive its loss."""
        role, suffix = ("house", "") if customer is None else ("customer", f"/{customer}")
        tag = self.derive(f"id/{role}/{epoch}/{like.shape}/{tokenizer}{suffix}", 10 if suffix else 6).hex()
        return like.key_spec(f"{role}-{like.scheme}-{tag}", tokenizer)

    @property
    def signer(self) -> Ed25519PrivateKey:
        """Signs bundles."""
        return Ed25519PrivateKey.from_private_bytes(self.derive("signer", 32))

    @property
    def public_signer(self) -> str:
        return self.signer.public_key().public_bytes_raw().hex()

    def api_key(self, service: str) -> str:
        """The bearer token of a service that `dyemark up` starts."""
        return f"sk-{self.derive(f'api-key/{service}', 24).hex()}"
