"""Which key marks now. Keys of one holder and layer follow each other as epochs 0, 1, 2…"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field

from dyemark.errors import InputError
from dyemark.findings import now
from dyemark.keys import SECRET_VARIABLE, Secret
from dyemark.marks import KeySpec, Plan, Record, Shape


class StoredKey(Record):
    """A key's public record."""

    id: str
    role: Literal["house", "customer"]
    customer: str | None = None
    epoch: int = 0
    spec: KeySpec
    plan: Plan
    commitment: str
    automatic: bool = False
    """Made by the gateway, and not by `keys create`."""
    created_at: datetime = Field(default_factory=now)
    retired_at: datetime | None = None


def find_key(keys: Sequence[StoredKey], name: str) -> StoredKey:
    for key in keys:
        if key.id == name:
            return key
    raise InputError(f"there is no key {name}; see `dyemark keys list`")


def require_secret(secret: Secret, keys: Sequence[StoredKey]) -> None:
    for key in keys:
        if secret.key(key.spec).commitment(key.plan) != key.commitment:
            raise InputError(
                f"key {key.id} was made from another master secret; "
                f"restore that one to dyemark.secret, and check {SECRET_VARIABLE}"
            )


class Keyring:
    def __init__(self, secret: Secret, keys: Sequence[StoredKey], tokenizer: str, plan: Plan) -> None:
        """New keys are made for `tokenizer`, and committed with `plan`."""
        self.secret, self.keys, self.tokenizer, self._plan = secret, keys, tokenizer, plan
        self._newest = {
            (key.customer, key.spec.shape): key
            for key in sorted(keys, key=lambda key: key.epoch)
            if key.spec.tokenizer == tokenizer
        }
        self.named = {key.customer for key in keys if not key.automatic and not key.retired_at}
        """The customers who were given a key by `keys create`."""

    @classmethod
    def of(cls, secret: Secret, keys: Sequence[StoredKey]) -> Keyring:
        """For the tokenizer and the plan of the newest house key in use."""
        if not (live := [key for key in keys if key.role == "house" and not key.retired_at]):
            raise InputError("the database holds no house key in use; run `dyemark keys create`")
        newest = max(live, key=lambda key: (not key.automatic, key.created_at))
        return cls(secret, keys, newest.spec.tokenizer, newest.plan)

    def stored(self, layer: Shape, customer: str | None = None) -> StoredKey | None:
        key = self._newest.get((customer, layer.shape))
        return None if key is None or key.retired_at else key

    def successor(
        self, layer: Shape, customer: str | None = None, automatic: bool = False, nonce: str | None = None
    ) -> StoredKey:
        """The next epoch's key, or the first."""
        last = self._newest.get((customer, layer.shape))
        epoch = 0 if last is None else last.epoch + 1
        spec = self.secret.spec(layer, self.tokenizer, epoch, customer)
        spec = self.secret.key(spec).with_nonce(nonce).spec if nonce else spec
        return StoredKey(
            id=spec.id,
            role="house" if customer is None else "customer",
            customer=customer,
            epoch=epoch,
            spec=spec,
            plan=self._plan,
            commitment=self.secret.key(spec).commitment(self._plan),
            automatic=automatic,
        )

    def current(self, layer: Shape, customer: str | None = None) -> StoredKey:
        """The key that marks. One that is not stored yet reaches the database with its first ledger entry."""
        return self.stored(layer, customer) or self.successor(layer, customer, automatic=True)
