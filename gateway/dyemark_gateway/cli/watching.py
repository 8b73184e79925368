"""Commands for the analyst: register suspects, probe and watch them, read findings."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dyemark.printing import chance, table
from dyemark_gateway.cli.detecting import DEFAULT, EXACT, Anchors
from dyemark_gateway.cli.marking import KeyVariable, Port
from dyemark_gateway.cli.output import Json, minute, open_home, progress, show
from dyemark_gateway.cli.spreadsheets import Csv, show_csv
from dyemark_gateway.describing import describe

app = typer.Typer()
suspects = typer.Typer(help="The endpoints that we probe.")
app.add_typer(suspects, name="suspects")


_COLUMNS = (
    *("id", "created_at", "origin", "suspect", "method", "calibrated", "verdict", "reason", "p_value"),
    *("log10_p", "z", "threshold", "tokens", "key", "customers", "acknowledged_at", "note"),
)


def _text(help: str, *names: str) -> object:
    return typer.Option(*names, help=help, show_default=False)


@suspects.command()
def add(
    name: str,
    model: Annotated[str, _text("The endpoint's name for it; without --url, provider/model.")],
    url: Annotated[str | None, _text("Its API, such as https://example.com/v1.")] = None,
    provider: Annotated[
        str | None, _text("How the URL speaks, if not in OpenAI's style: azure, anthropic…")
    ] = None,
    style: Annotated[str | None, _text("chat or completion.  [default: chat]")] = None,
    api_key_env: KeyVariable = None,
    api_key_file: Annotated[Path | None, _text("The file that holds its API key.")] = None,
    schedule: Annotated[
        str | None, _text("hourly, daily, weekly, monthly, never or a cron line.  [default: weekly]")
    ] = None,
    methods: Annotated[
        list[str] | None, _text("marks, signatures or works.  [default: the first two]", "--method")
    ] = None,
    concurrency: Annotated[int | None, _text("Calls at a time.  [default: probing.concurrency]")] = None,
    calls_per_minute: Annotated[float | None, _text("[default: no limit]")] = None,
    timeout_seconds: Annotated[float | None, _text("For one call.  [default: 300]")] = None,
    reasoning_tokens: Annotated[
        int | None, _text("Allowed for each reply, beyond its text.  [default: 0]")
    ] = None,
    monthly_tokens: Annotated[int | None, _text("A cap on billed tokens.  [default: 1,000,000]")] = None,
    monthly_money: Annotated[float | None, _text("A cap, in the currency of its prices.")] = None,
    prices: Annotated[tuple[float, float] | None, _text("Of a million tokens: in, and out.")] = None,
    false_alarms: Annotated[float | None, _text("Its yearly budget.  [default: 0.0001]")] = None,
    check: Annotated[bool, typer.Option(help="Make one short call first.")] = True,
    as_json: Json = False,
) -> None:
    """Register an endpoint."""
    given = dict(locals())
    from dyemark.suspects import Suspect
    from dyemark_gateway.actions import suspects

    given["api_key_file"] = api_key_file and str(api_key_file.absolute())
    given["prices"] = prices and {"input": prices[0], "output": prices[1]}
    suspect = Suspect(
        **{field: given[field] for field in Suspect.model_fields if given[field] not in (None, [])}
    )
    suspects.add(open_home(), suspect, check=check)
    watched = (
        "" if suspect.schedule == "never" else f" `dyemark watch` and `up` probe it ({suspect.schedule})."
    )
    show(suspect, as_json, [f"Added {name}.{watched} Probe it now with `dyemark probe {name}`."])


@suspects.command("import")
def import_suspects(
    file: Annotated[Path, typer.Argument(help="Rows with `name`, `model`, `url`…: .csv, .json or .jsonl.")],
    as_json: Json = False,
) -> None:
    """Register many endpoints, all or none, without calling them."""
    from dyemark_gateway.actions import suspects

    added = suspects.add_from(open_home(), file)
    show(added, as_json, [f"Added {len(added):,} suspect(s)."])


@suspects.command("list")
def list_suspects(as_json: Json = False) -> None:
    """The registered endpoints."""
    from dyemark_gateway.actions import suspects

    found = suspects.list_all(open_home())
    rows = [
        (s.name, one.state, s.schedule, "+".join(s.methods), s.model, s.url or "", one.fault or "")
        for one in found
        for s in [one.suspect]
    ]
    header = ("suspect", "state", "schedule", "methods", "model", "url", "last pulse's fault")
    flat = [one.suspect.model_dump() | one.model_dump(exclude={"suspect"}) for one in found]
    show(flat, as_json, table(header, rows, "There are no suspects."))


@suspects.command()
def pause(name: str, as_json: Json = False) -> None:
    """Stop its scheduled probes, and any that is running."""
    from dyemark_gateway.actions import suspects

    show(suspects.pause(open_home(), name), as_json, [f"Paused {name}."])


@suspects.command()
def resume(name: str, as_json: Json = False) -> None:
    """Probe it on its schedule again."""
    from dyemark_gateway.actions import suspects

    show(suspects.pause(open_home(), name, paused=False), as_json, [f"Resumed {name}."])


@suspects.command()
def remove(name: str, as_json: Json = False) -> None:
    """Stop probing it. Its findings, alerts and used budget stay."""
    from dyemark_gateway.actions import suspects

    show(suspects.remove(open_home(), name), as_json, [f"Removed {name}."])


@suspects.command()
def log(name: str, limit: Annotated[int, typer.Option(min=1, max=10**6)] = 50, as_json: Json = False) -> None:
    """What the watcher did with it and why, newest first."""
    from dyemark_gateway.actions import suspects

    steps = suspects.log(open_home(), name, limit)
    rows = ((minute(step.at), step.name, step.reason) for step in steps)
    show(steps, as_json, table(("at (UTC)", "step", "reason"), rows, "The watcher has taken no step yet."))


@app.command()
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


@app.command()
def findings(
    suspect: Annotated[str | None, typer.Option(help="Only this suspect's.")] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Past findings, newest first."""
    from dyemark.store.findings import list_findings

    found = list_findings(open_home().database, suspect)
    if as_csv:
        noted = (
            dict(f)
            | {"customers": " ".join(one.name for one in f.customers)}
            | {"acknowledged_at": f.acknowledgement and f.acknowledgement.at}
            | {"note": f.acknowledgement and f.acknowledgement.note}
            for f in found
        )
        return show_csv(_COLUMNS, noted, as_json)
    rows = (
        (
            f.id,
            minute(f.created_at),
            f.suspect or f"({f.origin})",
            f.method + ("" if f.calibrated else " (uncalibrated)"),
            f.verdict + (f" ({f.reason})" if f.reason else " (acknowledged)" if f.acknowledgement else ""),
            chance(f),
            f.tokens,
        )
        for f in found
    )
    header = ("finding", "made (UTC)", "suspect", "method", "verdict", "p", "tokens")
    return show(found, as_json, table(header, rows, "There are no findings."))


@app.command()
def acknowledge(
    finding: str,
    note: Annotated[str, typer.Option(help="Kept with the finding.")] = "",
    as_json: Json = False,
) -> None:
    """End the alert of a detection."""
    from dyemark.store.findings import acknowledge

    show(acknowledge(open_home().database, finding, note), as_json, [f"Acknowledged {finding}."])
