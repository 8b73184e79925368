"""Each interface as its users call it: in a process of its own, whose peak memory can be read."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from dyemark.home import Home
from dyemark.store.rounds import open_rounds
from tests.rigs.programs import from_debian
from tests.support import DYEMARK, Cli

Caller = Callable[..., tuple[float, float]]
"""It makes one call, and gives its seconds and the peak megabytes."""

_PROGRAM = """
import json, sys
from pathlib import Path
from dyemark_gateway import Dyemark
dyemark = Dyemark()
for line in sys.stdin:
    exec(json.loads(line))
    print(flush=True)
"""


def command(home: Path, *arguments: object, **environment: str) -> tuple[float, float]:
    """GNU time is in between, since a fork would inherit this process's peak."""
    line = [from_debian("time", "time"), "-f", "%M", DYEMARK, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(line, env=Cli(home).environment | environment, capture_output=True, cwd=home)
    assert done.returncode == 0, done.stderr.decode()
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1000


def _metered(call: Callable[..., object], pid: int) -> Caller:
    def measured(*arguments: object) -> tuple[float, float]:
        family = [Path(f"/proc/{one}") for one in (pid, *(c.pid for c in psutil.Process(pid).children(True)))]
        for process in family:
            (process / "clear_refs").write_text("5")  # which resets the peak
        start = time.perf_counter()
        call(*arguments)
        seconds = time.perf_counter() - start
        peaks = re.findall(r"VmHWM:\s*(\d+)", "".join((one / "status").read_text() for one in family))
        return seconds, sum(map(int, peaks)) / 1000

    return measured


@contextmanager
def cli(home: Path) -> Iterator[Caller]:
    yield lambda line: command(home, *line.split(), DYEMARK_BACKUP_PASSPHRASE="for a benchmark only")


@contextmanager
def python(home: Path) -> Iterator[Caller]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", _PROGRAM], env=Cli(home).environment, cwd=home, **pipes
    ) as run:

        def call(code: str) -> None:
            print(json.dumps(code), file=run.stdin, flush=True)
            assert run.stdout.readline()

        yield _metered(call, run.pid)


@contextmanager
def _http(home: Path, server: str, address: str, token: str) -> Iterator[Caller]:
    database = Home(home, {}).database
    with Cli(home).serving(server) as (process, at):
        client = httpx.Client(base_url=at[address], headers={"authorization": f"Bearer {token}"}, timeout=600)

        def call(path: str, body: object = None) -> None:
            answer = client.request("GET" if body is None else "POST", path, json=body).raise_for_status()
            while answer.status_code == 202 and open_rounds(database):
                time.sleep(0.05)

        yield _metered(call, process.pid)


def control(home: Path):
    return _http(home, "watch", "control_url", Cli(home).json("keys", "control")["admin_token"])


def gateway(home: Path):
    return _http(home, "up", "gateway_url", Cli(home).json("keys", "gateway")["gateway_key"])


@contextmanager
def mcp(home: Path) -> Iterator[Caller]:
    server = StdioServerParameters(command=DYEMARK, args=["mcp", "--admin"], env=Cli(home).environment)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(tool: str, arguments: object = None) -> None:
            answer = portal.call(client.call_tool, tool, arguments or {})
            assert not answer.is_error, answer.content

        servers = (one for one in psutil.Process().children() if "--admin" in one.cmdline())
        [process] = (one for one in servers if one.environ()["DYEMARK_HOME"] == str(home))
        yield _metered(call, process.pid)


CALLERS = {"CLI": cli, "Python": python, "HTTP": control, "gateway": gateway, "MCP": mcp}
