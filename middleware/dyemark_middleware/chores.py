"""Work that the hook repeats beside the requests."""

import logging
import threading
import time
from collections.abc import Callable

from dyemark.errors import DyemarkError

log = logging.getLogger(__name__)


class Chore:
    """Outlives any failure, and logs each kind once."""

    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._name, self._work = name, work
        self.failure = ""

    def run(self) -> None:
        try:
            self._work()
            self.failure = ""
        except Exception as error:
            # Another library's message could quote a customer's name.
            failure = str(error) if isinstance(error, DyemarkError) else type(error).__name__
            if failure != self.failure:
                log.error("dyemark: could not %s, and will try again: %s", self._name, failure)
            self.failure = failure

    def every(self, seconds: float) -> None:
        """On a thread of its own, so that a chore that hangs holds up no other."""

        def repeat() -> None:
            while True:
                time.sleep(seconds)
                self.run()

        threading.Thread(target=repeat, name=f"dyemark: {self._name}", daemon=True).start()
