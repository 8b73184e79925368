"""Making, rotating and retiring keys."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager

from sqlalchemy import Connection, Engine

from dyemark import directive
from dyemark.commitments import Amendment
from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.keyring import Keyring, StoredKey, find_key, require_secret
from dyemark.keys import Key, Secret
from dyemark.marks import Plan
from dyemark.policy import Layer
from dyemark.store import writing
from dyemark.store.commitments import disclosed_keys, list_amendments
from dyemark.store.keys import list_holders, list_keys, write_keys
from dyemark_detectors.prompts.pools import PLANNER_VERSION, Pool
from dyemark_gateway.actions import ledger

_SHORTEST_TOKEN = 24


def _new_plan() -> Plan:
    """The seed follows from the pool, so that nobody gets to choose it."""
    digest = Pool.read().digest
    return Plan(pool=digest, planner=PLANNER_VERSION, seed=digest[:32])


def turn(home: Home) -> AbstractContextManager[Connection]:
    """The write lock, around both the reading of keys and the change that follows from it.

    Within it, whatever writes on another connection, as `list_all` may, would wait for this one.
    """
    ledger.catch_up(home)
    return writing(home.database).begin()


def _as_stored(database: Engine, made: Sequence[StoredKey]) -> list[StoredKey]:
    """A gateway takes no turn on PostgreSQL, and may have stored the same key first."""
    stored = list_keys(database, derivable=False)
    return [find_key(stored, key.id) for key in made]


def add_house_keys(
    database: Engine, secret: Secret, layers: Sequence[Layer], tokenizer: str
) -> list[StoredKey]:
    """Make and commit a key for each layer that has none, and retire those of any other tokenizer."""
    with writing(database).begin() as connection:
        keyring = Keyring(secret, list_keys(database, derivable=False), tokenizer, _new_plan())
        require_secret(secret, house := [key for key in keyring.keys if key.role == "house"])
        made = {key.id: key for key in map(keyring.successor, layers) if not keyring.stored(key.spec)}
        write_keys(connection, list(made.values()), [key for key in house if key.spec.tokenizer != tokenizer])
    return _as_stored(database, list(made.values()))


def list_all(home: Home) -> list[StoredKey]:
    ledger.catch_up(home)  # A customer's first key arrives with the first entry.
    return home.stored_keys()


def page(home: Home, limit: int, offset: int) -> list[StoredKey]:
    ledger.catch_up(home)
    return list_keys(home.database, limit=limit, offset=offset)


def of_customers(home: Home) -> dict[Key, str]:
    """Those that can still be tested, each with its holder."""
    ledger.catch_up(home)
    home.require_secret()
    holders, disclosed, derived = (
        list_holders(home.database),
        disclosed_keys(home.database),
        home.derived_keys,
    )
    if holders.keys() - derived.keys():
        derived |= {key.id: home.secret.key(key.spec) for key in home.stored_keys() if key.id not in derived}
    return {
        derived[id]: holder
        for id, holder in holders.items()
        if derived[id].spec.tokenizer == home.tokenizer.fingerprint and id not in disclosed
    }


def create(home: Home, customer: str | None = None) -> list[StoredKey]:
    """The house keys that the settings call for, or one customer's key."""
    if customer is None:
        ledger.catch_up(home)
        return add_house_keys(
            home.database, home.secret, home.settings.house_layers, home.tokenizer.fingerprint
        )
    name = ledger.customer_name(customer)
    with turn(home) as connection:
        key = Keyring.of(home.secret, home.stored_keys()).current(home.settings.policy.customer_mark, name)
        made = [key.model_copy(update={"automatic": False})] if key.automatic else []
        write_keys(connection, made)
    return _as_stored(home.database, made)


def succession(
    home: Home, key_id: str | None = None, customer: str | None = None, nonce: str | None = None
) -> tuple[list[StoredKey], list[StoredKey]]:
    """The next epochs of one key, a customer's keys or else the house keys; and those they replace.

    The answer holds only during the caller's `turn`.
    """
    if key_id and customer:
        raise InputError("give a key or --customer, not both")
    stored, holder = home.stored_keys(), customer and ledger.customer_name(customer)
    old = [find_key(stored, key_id)] if key_id else [key for key in stored if key.customer == holder]
    keyring = Keyring(home.secret, stored, Keyring.of(home.secret, stored).tokenizer, _new_plan())
    if not (old := [key for key in old if keyring.stored(key.spec, key.customer) == key]):
        raise InputError(f"{key_id or holder}: no such key is in use; see `dyemark keys list`")
    # A house key whose layer has left the settings needs no successor.
    needed = [keyring.stored(layer) for layer in home.settings.house_layers]
    made = [
        keyring.successor(k.spec, k.customer, k.automatic, nonce) for k in old if k.customer or k in needed
    ]
    return made, old


def rotate(
    home: Home,
    key_id: str | None = None,
    customer: str | None = None,
    nonce: str | None = None,
    party: str = "",
) -> list[StoredKey]:
    """A `nonce` is what a third `party` gave after seeing the pledge."""
    if bool(nonce) != bool(party.strip()):
        raise InputError("--nonce and --by go together; give the nonce, and who chose it")
    with turn(home) as connection:
        made, old = succession(home, key_id, customer, nonce)
        if not made:
            raise InputError(
                "marks: their keys are not made yet; run `dyemark keys create`, or `keys retire`"
            )
        pledges = {one.key for one in list_amendments(home.database) if one.kind == "pledge"}
        if nonce and any(key.id not in pledges for key in made):
            raise InputError(
                "a nonce shows nothing without an earlier pledge; run `dyemark keys pledge` first"
            )
        noted = [Amendment(key=key.id, kind="nonce", party=party) for key in made if nonce]
        write_keys(connection, made, old, noted)
    return made


def retire(home: Home, key_id: str) -> StoredKey:
    """The key marks no more, and stays detectable."""
    with turn(home) as connection:
        stored = home.stored_keys()
        key, keyring = find_key(stored, key_id), Keyring.of(home.secret, stored)
        others = [
            other for other in stored if other.role == "house" and not other.retired_at and other != key
        ]
        if not others or key in map(keyring.stored, home.settings.house_layers):
            raise InputError(f"{key_id} marks traffic now; replace it with `dyemark keys rotate {key_id}`")
        write_keys(connection, retired=[key])
    return find_key(home.stored_keys(), key_id)


def fallback(home: Home) -> str:
    """The directive for an engine's requests that bring none."""
    return directive.seal(home.secret, home.house_marks())


def control_tokens(home: Home) -> dict[str, str]:
    """By role. One from the environment takes the place of the derived one, so that it can be changed."""
    tokens: dict[str, str] = {}
    for role in "admin", "read":
        given = os.environ.get(variable := f"DYEMARK_{role.upper()}_TOKEN", "").strip()
        if given and (len(given) < _SHORTEST_TOKEN or given in tokens.values()):
            raise InputError(
                f"{variable}: use {_SHORTEST_TOKEN} characters or more, and another for each role"
            )
        tokens[role] = given or home.secret.api_key(f"control-{role}")
    return tokens
