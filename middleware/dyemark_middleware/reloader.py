"""Keeps the policy and the keys current, with no restart."""

import logging
import threading
from contextlib import suppress

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

from dyemark.errors import DyemarkError
from dyemark.home import Home
from dyemark.keyring import Keyring, require_secret
from dyemark.settings import Settings
from dyemark.store import upgrade
from dyemark.store.keys import keys_version, list_keys
from dyemark_middleware.chores import Chore
from dyemark_middleware.policy import Decider
from dyemark_middleware.recorder import Recorder
from dyemark_middleware.spool import Spool

POLL_SECONDS = 1.0

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, home: Home, database: Engine, spool: Spool, recorder: Recorder) -> None:
        """A missing or wrong secret stops start-up here."""
        self._home, self._database, self._spool, self._recorder = home, database, spool, recorder
        self._version: tuple[int, ...] | None = None
        self._lock = threading.Lock()
        try:
            keyring = self._changed_keyring()
        except OperationalError:
            if not (keys := spool.kept_keys()):
                raise DyemarkError(
                    "dyemark's database does not answer, and this gateway has never read its keys; start it"
                ) from None
            log.error("dyemark: the database does not answer; marking with the keys last read")
            require_secret(home.secret, keys[:1])
            keyring = Keyring.of(home.secret, keys)
        assert keyring
        self.decider = Decider(home.settings, keyring)

    def start(self) -> None:
        Chore("apply dyemark.yaml, so the last valid policy stands", self._reload_policy).every(POLL_SECONDS)
        Chore("read the keys", self._reload_keys).every(POLL_SECONDS)

    def refresh(self) -> None:
        """For a caller that starts no threads."""
        self._reload_policy()
        with suppress(OperationalError):  # The keys last read stand.
            self._reload_keys()

    def _reload_policy(self) -> None:
        valid = False
        try:
            if (fresh := self._home.reread()) is not self._home:
                self._replace(settings=fresh.settings)
                self._home = fresh
            valid = True
        finally:
            self._recorder.gauge("policy_valid", (), valid)

    def _reload_keys(self) -> None:
        self._replace(keyring=self._changed_keyring())

    def _changed_keyring(self) -> Keyring | None:
        if self._version is None:
            upgrade(self._database)
        if (version := keys_version(self._database)) == self._version:
            return None
        keys = list_keys(self._database, derivable=False)
        require_secret(self._home.secret, [key for key in keys if key.role == "house"])
        keyring = Keyring.of(self._home.secret, keys)
        self._spool.keep_keys(keys)
        self._version = version
        return keyring

    def _replace(self, settings: Settings | None = None, keyring: Keyring | None = None) -> None:
        if settings or keyring:
            with self._lock:
                self.decider = Decider(settings or self.decider.settings, keyring or self.decider.keyring)
