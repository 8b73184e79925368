"""From who is calling, and which model, to the marks of the reply."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from dyemark import directive
from dyemark.keyring import Keyring, StoredKey
from dyemark.marks import Mark, Shape
from dyemark.policy import Layer, Rule, marked_share
from dyemark.settings import Settings

HASH_DIGITS = 16
"""So much of an API key's hash names it."""

_MAX_NAME = 200


class Caller(NamedTuple):
    """As LiteLLM has authenticated it. A request's own fields have no part in this."""

    team: str | None = None
    user: str | None = None
    key_hash: str | None = None

    @classmethod
    def of(cls, auth: Any) -> Caller:
        token = auth.token or auth.api_key
        # LiteLLM hashes only its own kind of key; a custom login may leave the credential itself here.
        if token and not (len(token) == 64 and token.isalnum()):
            token = _digest(token)
        return cls(auth.team_id, auth.user_id, token)

    @property
    def customer(self) -> str:
        names = {"team": self.team, "user": self.user, "key": (self.key_hash or "")[:HASH_DIGITS]}
        customer = next((f"{kind}:{name}" for kind, name in names.items() if name), "unknown")
        # One name that the database refused would hold up the whole ledger.
        if len(customer) > _MAX_NAME or not customer.isprintable():
            return f"{customer.partition(':')[0]}:sha256-{_digest(customer)}"
        return customer


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


Outcome = Literal["marked", "shadow", "exempt", "off"]


@dataclass(frozen=True, slots=True)
class Decision:
    outcome: Outcome
    customer: str
    model: str
    logged: tuple[tuple[StoredKey, float], ...]
    """The keys for the ledger, each with its δ."""
    tag: str
    """Stands for the marks, and can't be guessed from them."""
    directive: str = field(repr=False)
    steering: tuple[Shape, ...] = ()
    """What the engine must be able to do, besides token marks."""

    @classmethod
    def for_test(cls, sealed: str) -> Decision:
        """A self-test's marks, which are nobody's and stay out of the ledger."""
        return cls("marked", "", "", (), secrets.token_hex(16), sealed)


class Decider:
    """One version of the policy and of the keys. A change makes a new one."""

    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self.settings, self.keyring = settings, keyring
        self.marks_anything = settings.policy.marks_anything
        self.decide = lru_cache(maxsize=2048)(self._decide)
        self._house_key = lru_cache(keyring.current)
        self._tag_key = keyring.secret.derive("tag", 32)

    def layers_for(self, model: str) -> Iterator[Layer]:
        """All that could mark some caller's replies from this model."""
        policy = self.settings.policy
        for rule in *policy.rules, _NO_RULE:
            if rule.model in (None, model):
                if not rule.exempt and marked_share(rule.mode or policy.mode):
                    yield from rule.marks or self.settings.marks
                    if (rule.customer_keys or policy.customer_keys) != "none":
                        yield rule.customer_mark or policy.customer_mark
                if not rule.team and not rule.api_key:
                    return

    def _decide(self, caller: Caller, model: str) -> Decision:
        policy, customer = self.settings.policy, caller.customer
        rule = next((rule for rule in policy.rules if _matches(rule, caller, model)), None) or _NO_RULE
        mode = rule.mode or policy.mode
        keys = [(self._house_key(layer), layer.delta) for layer in rule.marks or self.settings.marks]
        if rule.exempt or mode == "off":
            return self._decision("exempt" if rule.exempt else "off", customer, model, [])
        # By customer, so that raising the share only adds customers, and nobody's requests differ at random.
        if int(_digest(customer)[:8], 16) >= marked_share(mode) * 16**8:
            return self._decision("shadow", customer, model, [(key, 0.0) for key, _ in keys])
        holders = rule.customer_keys or policy.customer_keys
        if holders == "all" or (holders == "created" and customer in self.keyring.named):
            layer = rule.customer_mark or policy.customer_mark
            keys.append((self.keyring.current(layer, customer), layer.delta))
        return self._decision("marked", customer, model, keys)

    def _decision(
        self, outcome: Outcome, customer: str, model: str, keys: list[tuple[StoredKey, float]]
    ) -> Decision:
        marks = [Mark(key=key.spec, delta=delta) for key, delta in keys if delta]
        listing = repr([(mark.key.id, mark.delta) for mark in marks]).encode()
        tag = hashlib.blake2b(listing, key=self._tag_key, digest_size=16).hexdigest()
        sealed = directive.seal(self.keyring.secret, marks)
        return Decision(outcome, customer, model, tuple(keys), tag, sealed, steering(m.key for m in marks))


def steering(layers: Iterable[Shape]) -> tuple[Shape, ...]:
    """The distinct shapes of those that steer."""
    return tuple({layer.shape: layer.key_spec("", "") for layer in layers if layer.steers}.values())


_NO_RULE = Rule.model_construct()


def _matches(rule: Rule, caller: Caller, model: str) -> bool:
    """By IDs alone: LiteLLM lets users choose aliases, so anybody could take an exempt one."""
    return (
        rule.model in (None, model)
        and rule.team in (None, caller.team)
        and (caller.key_hash or "").startswith(rule.api_key or "")
    )
