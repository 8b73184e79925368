"""Adding to a key's commitment: a pledge, a timestamp, a later plan, and at last its disclosure."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from dyemark.commitments import Amendment, Committed, Disclosure
from dyemark.endpoints import Endpoint
from dyemark.errors import DyemarkError, InputError
from dyemark.files import new_file, sync
from dyemark.home import Home
from dyemark.keyring import StoredKey, find_key
from dyemark.keys import Key, pledged
from dyemark.marks import Plan, Record
from dyemark.seals import Seal
from dyemark.store import writing
from dyemark.store.commitments import add_amendments, add_pool, disclosed_keys, list_amendments
from dyemark.store.keys import list_keys, write_keys
from dyemark_detectors.prompts.pools import Pool
from dyemark_gateway.actions import keys, seals


class Disclosed(Record):
    key: str
    file: str
    successors: list[StoredKey]


def _find(home: Home, ids: Sequence[str]) -> list[StoredKey | Seal]:
    every: list[StoredKey | Seal] = [*keys.list_all(home), *seals.list_all(home)]
    known = {one.id: one for one in every}
    if unknown := [name for name in ids if name not in known]:
        raise InputError(f"there is no key {unknown[0]}; see `dyemark keys list`")
    return [known[name] for name in ids]


def committed(home: Home, ids: Sequence[str]) -> list[Committed]:
    amended = defaultdict(list)
    for one in list_amendments(home.database):
        amended[one.key].append(one)
    return [
        Committed(
            spec=one.spec,
            plan=one.plan,
            commitment=one.commitment,
            created_at=one.created_at,
            amendments=tuple(amended[one.id]),
        )
        for one in _find(home, ids)
    ]


def _as_stored(home: Home, made: Sequence[Amendment]) -> list[Amendment]:
    """One that was made before keeps its first date."""
    identity = attrgetter("key", "kind", "commitment", "party")
    stored = {identity(one): one for one in list_amendments(home.database)}
    return [stored[identity(one)] for one in made]


def pledge(home: Home, key_id: str | None = None) -> list[Amendment]:
    """Commit to the next epoch's key before it is made, so that a third party can then give a nonce."""
    with keys.turn(home) as connection:
        following, _ = keys.succession(home, key_id)
        made = [Amendment(key=k.id, kind="pledge", commitment=k.commitment, plan=k.plan) for k in following]
        write_keys(connection, amended=made)
    return _as_stored(home, made)


def timestamp(home: Home, url: str, ids: Sequence[str] = ()) -> list[Amendment]:
    """Have an authority date what it has not yet: of these keys, or else of the house keys and seals."""
    from dyemark import timestamps

    url, made = Endpoint(url=url).url, []
    ours = [key.id for key in home.stored_keys() if not key.customer] + [s.id for s in seals.list_all(home)]
    for key in committed(home, ids or ours):
        dated = {one.commitment for one in key.amended("timestamp") if one.party == url}
        for promise in key.commitment, *(one.commitment for one in key.amended("plan")):
            if promise not in dated:
                token = timestamps.request(url, promise)
                fields = {"at": timestamps.stamped_at(token, promise), "token": token.hex(), "party": url}
                made.append(Amendment(key=key.spec.id, kind="timestamp", commitment=promise, **fields))
                with writing(home.database).begin() as connection:
                    add_amendments(connection, made[-1:])
    return _as_stored(home, made)


def commit_plan(home: Home, tested: Sequence[Key], pool: Pool, plan: Plan) -> None:
    """Before a look: keep its pool, and amend each key that was committed with another plan."""
    customers = any(not key.spec.id.startswith("house") for key in tested)
    plan, first = plan.unnumbered, {key.id: key.plan for key in list_keys(home.database, customers)}
    later = [
        Amendment(key=key.spec.id, kind="plan", commitment=key.commitment(plan), plan=plan)
        for key in tested
        if first[key.spec.id] != plan
    ]
    with home.database.begin() as connection:
        add_pool(connection, pool.digest, pool.listing)
        add_amendments(connection, later)


def require_undisclosed(home: Home, tested: Sequence[Key]) -> None:
    """After a look: its replies may be younger than a disclosure."""
    if known := disclosed_keys(home.database) & {key.spec.id for key in tested}:
        raise DyemarkError(f"key {min(known)} was disclosed during the probe; probe again")


def _replacing(home: Home, key_id: str) -> tuple[list[StoredKey], list[StoredKey]]:
    """The keys to make and to retire, so that this one marks no more."""
    if (key := find_key(home.stored_keys(), key_id)).retired_at:
        return [], []
    home.house_marks()  # Without the keys that the settings call for, this could retire the last.
    in_use = home.keyring().stored(key.spec, key.customer) == key
    return keys.succession(home, key_id) if in_use else ([], [key])


def disclose(home: Home, key_id: str, path: Path | None = None) -> Disclosed:
    """Write one key to a file. It is replaced and barred once the draft is on disk, and before it appears."""
    [found], barred = _find(home, [key_id]), False
    if (path := path or home.path / f"{key_id}.key.json").exists():
        raise InputError(f"{path} exists, and disclose never overwrites; name a new file with --out")
    try:
        with new_file(path, private=True) as file:
            with keys.turn(home) as connection:
                made, old = ([], []) if isinstance(found, Seal) else _replacing(home, key_id)
                earlier = (
                    a for a in list_amendments(home.database) if (a.key, a.kind) == (key_id, "disclosure")
                )
                noted = next(earlier, Amendment(key=key_id, kind="disclosure"))
                disclosure = Disclosure(
                    spec=found.spec,
                    seed=home.secret.key(found.spec).seed.hex(),
                    pledged_seed=found.spec.nonce and home.secret.key(pledged(found.spec)).seed.hex(),
                    twins=found.twins(home.secret) if isinstance(found, Seal) else None,
                    signer=home.secret.public_signer,
                    disclosed_at=noted.at,
                )
                file.write(disclosure.canonical() + b"\n")
                sync(file)
                write_keys(connection, made, old, [noted])
            barred = True
    except InputError as error:
        if not barred:
            raise
        raise DyemarkError(
            f"{key_id} is barred now, but has no file, so disclose it again: {error}"
        ) from None
    return Disclosed(key=key_id, file=str(path), successors=made)
