"""`python -m dyemark_gateway.tether MODULE ARGS…` runs a module, and ends it when standard input closes.

The parent holds the other end of that pipe, so even a parent that is killed outright leaves no child behind.
"""

import os
import runpy
import signal
import sys
import threading
import time

GRACE_SECONDS = 10


def _follow_parent() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_follow_parent, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
