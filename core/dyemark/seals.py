"""A sealed work: pairs of twins, frozen before its key chose one of each (docs/formats.md)."""

import hashlib
import os
from datetime import datetime

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from dyemark.findings import now
from dyemark.keys import Secret
from dyemark.marks import Plan, Record, SealSpec
from dyemark.twins import Twins

_NONCE_BYTES = 12


class Seal(Record):
    """Its twins are encrypted: with them, the published copy gives away every bit of the key."""

    id: str
    name: str
    spec: SealSpec
    plan: Plan
    commitment: str
    pairs: int
    encrypted: str
    created_at: datetime = Field(default_factory=now)
    published_at: datetime | None = None

    @classmethod
    def freeze(cls, secret: Secret, name: str, twins: Twins) -> Seal:
        digest = hashlib.sha256(twins.canonical()).hexdigest()
        spec = SealSpec(id=f"seal-{digest[:16]}", gamma=0.5, tokenizer=digest)
        plan, nonce = Plan(pool=digest, planner=1, seed=""), os.urandom(_NONCE_BYTES)
        return cls(
            id=spec.id,
            name=name,
            spec=spec,
            plan=plan,
            commitment=secret.key(spec).commitment(plan),
            pairs=len(twins.pairs),
            encrypted=(nonce + _cipher(secret).encrypt(nonce, twins.canonical(), spec.id.encode())).hex(),
        )

    def twins(self, secret: Secret) -> Twins:
        data = bytes.fromhex(self.encrypted)
        plain = _cipher(secret).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], self.id.encode())
        return Twins.model_validate_json(plain)


def _cipher(secret: Secret) -> AESGCM:
    return AESGCM(secret.derive("twins", 32))
