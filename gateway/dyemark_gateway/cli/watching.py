"""Commands that ask a suspect, now or on a schedule."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dyemark.extras import needing
from dyemark_gateway.cli.detecting import DEFAULT, EXACT, Anchors
from dyemark_gateway.cli.marking import Port
from dyemark_gateway.cli.output import Json, open_home, progress, show
from dyemark_gateway.describing import describe

app = typer.Typer()


@app.command()
@needing("watch")
def probe(
    name: str,
    method: Annotated[
        str | None, typer.Option(help=f"sealed, {EXACT} lidet, works, imsi or mldd. {DEFAULT}")
    ] = None,
    tokens: Annotated[int | None, typer.Option(help="How many tokens of replies to collect.")] = None,
    pool: Annotated[Path | None, typer.Option(help="A private pool of prompts.")] = None,
    domains: Annotated[list[str] | None, typer.Option("--domain", help="Only this domain's prompts.")] = None,
    anchors: Anchors = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would send and cost.")] = False,
    as_json: Json = False,
) -> None:
    """Take one look at a suspect now."""
    from dyemark.errors import InputError
    from dyemark.suspects import Probing
    from dyemark_gateway.actions import methods, probes

    home = open_home()
    given = {"tokens": tokens, "pool": pool and str(pool.absolute()), "domains": domains or None}
    given = {field: value for field, value in given.items() if value is not None}
    if given and method in (*methods.FOR_WORKS, "sealed"):
        raise InputError(f"{method} takes no --tokens, --pool or --domain; set `works` in dyemark.yaml")
    probing = Probing(**home.settings.probing.model_dump() | given)
    if dry_run:
        intent = probes.intend(home, name, probing, method)
        until = f", until its replies hold {intent.until_tokens:,} tokens" if intent.until_tokens else ""
        money = "its prices are not known" if intent.money is None else f"that costs {intent.money:.4g}"
        cost = f"About {intent.prompt_tokens:,} tokens in and {intent.reply_tokens:,} out; {money}."
        show(
            intent,
            as_json,
            [
                f"Would send {name} these {len(intent.prompts):,} prompts, in order{until}:",
                *intent.prompts,
                cost,
                *filter(None, [intent.caution]),
            ],
        )
        return
    with progress() as report:
        finding = probes.probe(home, name, probing, method, anchors or (), report)
    show(finding, as_json, describe(finding))


@app.command()
@needing("watch")
def trace(
    name: str,
    tokens: Annotated[int | None, typer.Option(help="How many tokens of replies to collect.")] = None,
    as_json: Json = False,
) -> None:
    """Name the customers whose replies taught a suspect."""
    from dyemark.suspects import Probing
    from dyemark_gateway.actions import traces

    home = open_home()
    probing = Probing(**home.settings.probing.model_dump() | ({} if tokens is None else {"tokens": tokens}))
    with progress() as report:
        finding = traces.trace(home, name, probing, report)
    show(finding, as_json, describe(finding))


@app.command()
@needing("watch")
def watch(
    port: Port = None,
    host: Annotated[str, typer.Option(help="Beyond loopback, /metrics takes a token too.")] = "127.0.0.1",
    as_json: Json = False,
) -> None:
    """Run the watcher and the control API, beside an existing gateway."""
    from dyemark_gateway import launcher
    from dyemark_gateway.services import listen

    with suppress(KeyboardInterrupt), listen(port, host) as control, launcher.watch(open_home(), control):
        url = launcher.control_url(control)
        lines = [
            "dyemark is watching. Stop it with Ctrl-C.",
            f"  API      {url}/docs",
            f"  metrics  {url}/metrics",
        ]
        show({"control_url": url}, as_json, [*lines, "  tokens   run `dyemark keys control`"])
        threading.Event().wait()
