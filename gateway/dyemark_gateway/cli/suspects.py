"""`dyemark suspects`."""

from pathlib import Path
from typing import Annotated

import typer

from dyemark.extras import needing
from dyemark.printing import table
from dyemark_gateway.cli.marking import KeyVariable
from dyemark_gateway.cli.output import Json, minute, open_home, show

app = typer.Typer(help="The endpoints that we probe.")


def _text(help: str, *names: str) -> object:
    return typer.Option(*names, help=help, show_default=False)


@app.command()
@needing("watch")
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


@app.command("import")
def import_suspects(
    file: Annotated[Path, typer.Argument(help="Rows with `name`, `model`, `url`…: .csv, .json or .jsonl.")],
    as_json: Json = False,
) -> None:
    """Register many endpoints, all or none, without calling them."""
    from dyemark_gateway.actions import suspects

    added = suspects.add_from(open_home(), file)
    show(added, as_json, [f"Added {len(added):,} suspect(s)."])


@app.command("list")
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


@app.command()
def pause(name: str, as_json: Json = False) -> None:
    """Stop its scheduled probes, and any that is running."""
    from dyemark_gateway.actions import suspects

    show(suspects.pause(open_home(), name), as_json, [f"Paused {name}."])


@app.command()
def resume(name: str, as_json: Json = False) -> None:
    """Probe it on its schedule again."""
    from dyemark_gateway.actions import suspects

    show(suspects.pause(open_home(), name, paused=False), as_json, [f"Resumed {name}."])


@app.command()
def remove(name: str, as_json: Json = False) -> None:
    """Stop probing it. Its findings, alerts and used budget stay."""
    from dyemark_gateway.actions import suspects

    show(suspects.remove(open_home(), name), as_json, [f"Removed {name}."])


@app.command()
def log(name: str, limit: Annotated[int, typer.Option(min=1, max=10**6)] = 50, as_json: Json = False) -> None:
    """What the watcher did with it and why, newest first."""
    from dyemark_gateway.actions import suspects

    steps = suspects.log(open_home(), name, limit)
    rows = ((minute(step.at), step.name, step.reason) for step in steps)
    show(steps, as_json, table(("at (UTC)", "step", "reason"), rows, "The watcher has taken no step yet."))
