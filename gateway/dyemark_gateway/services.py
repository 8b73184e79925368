"""Servers on loopback: their ports, and child processes that never outlive us."""

import errno
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from dyemark.errors import DyemarkError, InputError
from dyemark_gateway.tether import GRACE_SECONDS

HOST = "127.0.0.1"
START_SECONDS = 1800
"""A first start may have to download a model."""


def listen(port: int | None, host: str = HOST) -> socket.socket:
    """Take this port, or a free one."""
    try:
        return socket.create_server((host, port or 0))
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise InputError(f"{host}: not an IPv4 address of this machine; write 0.0.0.0 for all") from None
        cause = os.strerror(error.errno).lower()
        raise InputError(f"port {port}: {cause}; choose another, or leave it out to get a free one") from None


def free_port(port: int | None = None) -> int:
    with listen(port) as taken:
        return int(taken.getsockname()[1])


class Service:
    """A Python module that serves HTTP, in a child process."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        port: int,
        log: Path,
        environment: Mapping[str, str | None] | None = None,
        python: str = sys.executable,
    ) -> None:
        """A variable that `environment` sets to None is not inherited."""
        self.name = name
        self.url = f"http://{HOST}:{port}"
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                # -P keeps files in the current folder from shadowing modules.
                [python, "-P", "-m", "dyemark_gateway.tether", *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={
                    name: value
                    for name, value in {**os.environ, **(environment or {})}.items()
                    if value is not None
                },
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()
        try:
            self.process.wait(GRACE_SECONDS + 5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def require_alive(self) -> None:
        if (status := self.process.poll()) is None:
            return
        last = (self.log.read_text(errors="replace").strip().splitlines() or [""])[-1]
        if status == InputError.exit_status:
            raise InputError(last.removeprefix("dyemark: "))
        raise DyemarkError(f"the {self.name} stopped with status {status} ({last[:200]}); see {self.log}")

    def wait_until_ready(self, path: str = "/health") -> Self:
        import httpx

        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:
            while time.monotonic() < deadline:
                self.require_alive()
                with suppress(httpx.TransportError):
                    if client.get(self.url + path).is_success:
                        return self
                time.sleep(0.2)
        raise DyemarkError(f"the {self.name} did not start in {START_SECONDS} seconds; see {self.log}")
