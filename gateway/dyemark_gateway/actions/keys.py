"""Keys."""

import secrets
from collections.abc import Sequence

from sqlalchemy import Engine

from dyemark.home import Home
from dyemark.keys import Plan, Secret
from dyemark.settings import Layer
from dyemark.store.keys import StoredKey, add_key
from dyemark_detectors.prompts.pools import PLANNER_VERSION, Pool


def add_house_keys(
    database: Engine, secret: Secret, layers: Sequence[Layer], tokenizer: str
) -> list[StoredKey]:
    """Make and commit a key for each layer that has none, and return those."""
    plan = Plan(pool=Pool.read().digest, planner=PLANNER_VERSION, seed=secrets.token_hex(16))
    made = []
    for layer in layers:
        spec = secret.house_spec(layer.scheme, layer.gamma, tokenizer)
        key = StoredKey(
            id=spec.id, role="house", spec=spec, plan=plan, commitment=secret.key(spec).commitment(plan)
        )
        if add_key(database, key):
            made.append(key)
    return made


def create(home: Home) -> list[StoredKey]:
    home.stored_keys()  # refuses a wrong secret
    return add_house_keys(home.database, home.secret, home.settings.marks, home.tokenizer.fingerprint)
