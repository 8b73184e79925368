"""The gateway under hostile requests and failures, and what the hook costs the proxy."""

import asyncio
import os
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import aiohttp
import httpx
import psutil

from benchmarks.harness import ROOT, at_most, print_table, report, resumable
from dyemark.home import Home
from dyemark.keys import Secret
from dyemark.policy import Layer
from dyemark.store.ledger import list_entries
from dyemark_gateway.actions import keys
from dyemark_gateway.services import Service, free_port
from dyemark_middleware.recorder import SHIP_SECONDS
from tests.rigs import matrix, proxy
from tests.rigs.postgres import Postgres
from tests.rigs.vllm import Vllm

REQUESTS = 10_000
CUSTOMERS = 200
CONCURRENCY = 16
TIMED_REQUESTS = 3000
NEWCOMERS = 10_000

SECRET = Secret(bytes(range(32)))


def new_home(folder: Path, postgres: Postgres, layer: Layer, policy: dict[str, Any]) -> Home:
    os.environ["BENCH_DATABASE"] = postgres.new_database()
    home = proxy.make_home(folder, SECRET, [layer], database_url_env="BENCH_DATABASE")
    return proxy.change_settings(home, policy=policy)


def start_stand_in(folder: Path) -> Service:
    port, environment = free_port(), {"DYEMARK_SECRET": SECRET.material.hex(), "PYTHONPATH": str(ROOT)}
    return Service("stand-in", ["benchmarks.stand_in", str(port)], port, folder / "stand-in.log", environment)


def logged(home: Home) -> Counter[tuple[str, str]]:
    """Requests by customer and key, from the database alone: what is still in a spool does not count."""
    counts: Counter[tuple[str, str]] = Counter()
    for entry in list_entries(home.database):
        counts[entry.customer, entry.key] += entry.requests
    return counts


def run_matrix(folder: Path, postgres: Postgres) -> dict[str, Any]:
    home = new_home(folder, postgres, Layer(**proxy.BLATANT), proxy.TENANTS)
    with Vllm(folder / "vllm.log", SECRET) as engine:
        environment, general = matrix.pass_through(engine.url)
        deployments = matrix.deployments(engine.wait_until_ready().url)
        with proxy.start(home, deployments, environment=environment, general_settings=general) as gateway:
            cases, served, faults = matrix.run(
                proxy.ready(gateway).url, engine, lambda team: proxy.marks_of(home, team)
            )
    counts = [logged(home)["team:matrix", mark.key.id] for mark in proxy.marks_of(home, "matrix")]
    return {"cases": len(cases), "served": served, "faults": faults, "unlogged": max(0, served - min(counts))}


async def ask(session: aiohttp.ClientSession, url: str, team: str, stream: bool, leave: bool = False) -> bool:
    """Whether it was served. A client that leaves reads nothing after the headers."""
    body = {"model": "ours", "messages": [{"role": "user", "content": team}], "stream": stream}
    headers = {"authorization": f"Bearer sk-{team}"}
    async with session.post(f"{url}/v1/chat/completions", json=body, headers=headers) as response:
        if leave:
            response.close()
        return response.status == 200 and (leave or b"word" in await response.read())


async def run_load(folder: Path, postgres: Postgres) -> dict[str, Any]:
    """Two workers with a disk each. One is ended during the outage and started again, the other after it."""
    homes = [new_home(folder / "a", postgres, Layer(), {"customer_keys": "all"}), Home(folder / "b", {})]
    shutil.copytree(homes[0].path, homes[1].path)
    with ExitStack() as stack:
        engine = stack.enter_context(start_stand_in(folder)).wait_until_ready("/served")

        def start(home: Home) -> Service:
            return proxy.ready(stack.enter_context(proxy.start(home, [proxy.deployment("ours", engine.url)])))

        workers = [start(home) for home in homes]
        live, outcomes, chance = set(workers), Counter[str](), random.Random(0)

        def restart(number: int) -> None:
            workers[number].process.terminate()  # while it is still being sent requests
            workers[number].process.wait()
            live.discard(workers[number])
            live.add(start(homes[number]))

        events = {
            1000: lambda: keys.rotate(Home(homes[0].path, {})),
            2000: lambda: keys.rotate(Home(homes[0].path, {}), customer="c0"),
            3000: postgres.crash,
            3500: lambda: restart(1),
            6000: postgres.start,
            7000: lambda: restart(0),
        }
        numbers, happening, one_at_a_time = iter(range(REQUESTS)), [], asyncio.Lock()

        async def happen(number: int) -> None:
            async with one_at_a_time:
                await asyncio.to_thread(events[number])

        async def work(session: aiohttp.ClientSession) -> None:
            for number in numbers:
                if number in events:
                    happening.append(asyncio.create_task(happen(number)))
                # New customers keep arriving, during the outage too.
                team, leave = (
                    f"c{chance.randrange(1 + number * CUSTOMERS // REQUESTS)}",
                    chance.random() < 0.05,
                )
                while True:
                    worker = chance.choice(list(live))
                    try:
                        served = await ask(session, worker.url, team, leave or number % 2 == 0, leave)
                        outcomes["refused" if not served else "disconnected" if leave else "served"] += 1
                        break
                    except aiohttp.ClientConnectionError:
                        # The worker has closed its port, and a load balancer would try another.
                        outcomes["resent"] += 1
                        live.discard(worker)

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(work(session) for _ in range(CONCURRENCY)))
        await asyncio.gather(*happening)
        served = httpx.get(f"{engine.url}/served").json()

    stored, due, unmarked = {key.id: key for key in homes[0].stored_keys()}, Counter[tuple[str, str]](), 0
    for line, count in served.items():
        team, *ids = line.split()
        due.update({(f"team:{team}", name): count for name in ids})
        unmarked += count * (
            [name in stored and stored[name].customer for name in ids] != [None, f"team:{team}"]
        )
    counts = logged(homes[0])
    return {
        **{"refused": 0, **outcomes},
        "reached the engine": sum(served.values()),
        "unmarked": unmarked,
        "unlogged": (due - counts).total(),
        "logged but not served": (counts - due).total(),
        "house keys": len({name for _, name in due if name.startswith("house")}),
    }


async def cpu_seconds(service: Service, teams: Iterable[str], stream: bool) -> float:
    """Of all the proxy's threads, with time after the last reply for what it does in the background."""
    process, waiting = psutil.Process(service.process.pid), iter(teams)
    before = sum(process.cpu_times()[:2])

    async def work(session: aiohttp.ClientSession) -> None:
        for team in waiting:
            assert await ask(session, service.url, team, stream), service.log.read_text()[-4000:]

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(CONCURRENCY)))
    await asyncio.sleep(SHIP_SECONDS + 1)
    return sum(process.cpu_times()[:2]) - before


def share_a_core(services: Iterable[Service]) -> None:
    """A virtual machine's cores differ in speed from moment to moment, by more than the hook costs."""
    core = {min(os.sched_getaffinity(0))}
    for service in services:
        for thread in psutil.Process(service.process.pid).threads():
            os.sched_setaffinity(thread.id, core)


async def run_costs(folder: Path, postgres: Postgres) -> dict[str, Any]:
    home = new_home(folder, postgres, Layer(), {"customer_keys": "all"})
    with ExitStack() as stack:
        deployments = [proxy.deployment("ours", stack.enter_context(start_stand_in(folder)).url)]
        proxies = [
            stack.enter_context(proxy.start(home, deployments, hooks, f"proxy{len(hooks)}"))
            for hooks in ([], [proxy.HOOK])
        ]
        teams = [f"c{number % CUSTOMERS}" for number in range(TIMED_REQUESTS)]
        result: dict[str, Any] = {}

        async def compare(name: str, teams: list[str], stream: bool) -> None:
            # Both at once, so that a slow spell of the machine hits both.
            seconds = await asyncio.gather(*(cpu_seconds(one, teams, stream) for one in proxies))
            bare, hooked = (1000 * total / len(teams) for total in seconds)
            result[name] = {"bare ms": bare, "hooked ms": hooked, "overhead": hooked / bare - 1}

        warming = [(proxy.ready(one), stream) for one in proxies for stream in (False, True)]
        await asyncio.gather(*(cpu_seconds(one, teams[:CUSTOMERS], stream) for one, stream in warming))
        share_a_core(proxies)
        await compare("whole", teams, stream=False)
        await compare("streamed", teams, stream=True)
        await compare("each from a new customer", [f"n{number}" for number in range(NEWCOMERS)], stream=False)
        await asyncio.sleep(5)
        assert len({customer for customer, _ in logged(home)}) == CUSTOMERS + NEWCOMERS
        result["rss mb"] = [psutil.Process(one.process.pid).memory_info().rss / 1e6 for one in proxies]
        return result


def main() -> None:
    parts = {}
    with Postgres() as postgres:
        for name, part in ("matrix", run_matrix), ("load", run_load), ("costs", run_costs):

            def run(part: Any = part) -> dict[str, Any]:
                with tempfile.TemporaryDirectory() as folder:
                    result = part(Path(folder), postgres)
                    return asyncio.run(result) if asyncio.iscoroutine(result) else result

            parts[name] = resumable("gateway", name, ["core", "middleware", "tests/rigs"], run)
    cases, load, costs = parts.values()
    rss = costs.pop("rss mb")
    print_table(
        ("matrix", ""), [*((n, cases[n]) for n in ("cases", "served", "unlogged")), *cases["faults"].items()]
    )
    print_table(("load", ""), load.items())
    print_table(
        ("proxy CPU a request", "bare ms", "hooked ms", "overhead"),
        ((name, *(f"{value:.3f}" for value in row.values())) for name, row in costs.items()),
    )
    failures = (
        len(cases["faults"]) + cases["unlogged"] + sum(load[n] for n in ("refused", "unmarked", "unlogged"))
    )
    report(
        "gateway",
        {
            "unmarked_or_unlogged": at_most(failures, 0, matrix=cases, load=load),
            "cpu_overhead": at_most(max(costs[n]["overhead"] for n in ("whole", "streamed")), 0.05, **costs),
            "added_rss_mb": at_most(rss[1] - rss[0], 50, bare=rss[0], hooked=rss[1]),
        },
    )


if __name__ == "__main__":
    main()
