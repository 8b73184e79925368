"""Marking in the caller's own process, under the gateway's policy and into its ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from dyemark.errors import DyemarkError, InputError
from dyemark.home import Home
from dyemark_gateway.actions import ledger
from dyemark_middleware.policy import HASH_DIGITS, Caller
from dyemark_middleware.recorder import Recorder
from dyemark_middleware.reloader import Reloader
from dyemark_middleware.transformers_plugin import MarkingProcessor


class LocalGateway:
    def __init__(self, home: Home) -> None:
        self._home, spool = home, ledger.open_spool(home)
        self._recorder = Recorder(spool, home.database)
        self._current = Reloader(home, home.database, spool, self._recorder)
        self._agreeing: WeakSet[Any] = WeakSet()

    def _require_ours(self, tokenizer: Any) -> None:
        """It may have more tokens, such as one for padding."""
        ours = self._home.tokenizer
        if (
            tokenizer not in self._agreeing
            and tokenizer.get_vocab().items() >= ours.backend.get_vocab().items()
        ):
            self._agreeing.add(tokenizer)
        if tokenizer not in self._agreeing or self._current.decider.keyring.tokenizer != ours.fingerprint:
            raise InputError(
                "the keys were made for another tokenizer, so the mark could never be detected; "
                "give this model a home of its own, with `dyemark init`"
            )

    @contextmanager
    def marking(self, tokenizer: Any, customer: str | None, temperature: float) -> Iterator[MarkingProcessor]:
        if not hasattr(tokenizer, "get_vocab") or not isinstance(temperature, int | float):
            raise InputError("give the tokenizer itself, and the temperature as a number")
        self._current.refresh()
        self._require_ours(tokenizer)
        decider = self._current.decider
        kind, _, name = (
            ledger.customer_name(str(customer)).partition(":") if customer is not None else ("", "", "")
        )
        # The ledger shortens a hash that a rule may give in full.
        if kind == "key" and len(name) >= HASH_DIGITS:
            hashes = (rule.api_key or "" for rule in decider.settings.policy.rules)
            name = max((one for one in hashes if one.startswith(name)), key=len, default=name)
        caller = Caller(*(name if kind == one else None for one in ("team", "user", "key")))
        decision = decider.decide(caller, decider.settings.model)
        if decision.steering:
            raise InputError("a logits processor can't steer; serve this model through vLLM or `dyemark up`")
        layers = [(decider.keyring.secret.key(key.spec), delta) for key, delta in decision.logged if delta]
        stops = [token for token in (tokenizer.eos_token_id, tokenizer.pad_token_id) if token is not None]
        processor = MarkingProcessor(layers, self._home.tokenizer.shares, temperature, stops)
        # The key is on record before any text carries it.
        self._recorder.count(decision.outcome, decision.model)
        self._recorder.record(decision, requests=1, tokens=0)
        self._recorder.flush()
        try:
            yield processor
        finally:
            self._recorder.record(decision, requests=0, tokens=processor.close())
            self._recorder.flush()
        if not processor.called:
            raise DyemarkError(
                "the processor was never called, so any text from this block is unmarked; "
                "give `generate` the argument `logits_processor=[processor]`"
            )
