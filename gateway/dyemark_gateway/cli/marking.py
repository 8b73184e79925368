"""Commands for the platform engineer: set up, serve, and see who had which key."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from dyemark_gateway.cli.output import Json, open_home, show, table

if TYPE_CHECKING:
    from dyemark.store.keys import StoredKey

app = typer.Typer()
keys = typer.Typer(help="The keys that mark replies.")
app.add_typer(keys, name="keys")

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="[default: a free one]")]


@app.command()
def init(
    model: Annotated[str, typer.Option(help="Our model: a Hugging Face name or a folder.")],
    scheme: Annotated[list[str] | None, typer.Option(help="unigram or kgw; give both to layer them.")] = None,
    delta: Annotated[float | None, typer.Option(help="Each layer's strength.  [default: 1]")] = None,
    as_json: Json = False,
) -> None:
    """Write settings, master secret, house key and database. Never overwrites."""
    from dyemark.settings import Layer
    from dyemark_gateway.actions import homes

    strength = {} if delta is None else {"delta": delta}
    layers = [Layer(scheme=name, **strength) for name in scheme or ["unigram"]]
    home = open_home()
    made = homes.init(home, model, layers)
    secret = "the master secret" if home.given_secret else home.secret_file
    lines = [
        f"Made a home in {made.home}, with the house key {' and '.join(key.id for key in made.keys)}.",
        f"Back up {secret}: without it, no mark can be detected.",
        f"Next, run `dyemark up`. Its clients send the API key {made.gateway_key}",
    ]
    show(made, as_json, lines)


@app.command()
def up(port: Port = None, control_port: Port = None, as_json: Json = False) -> None:
    """Start the gateway, the engine and the control API, on loopback."""
    from dyemark_gateway import launcher

    with suppress(KeyboardInterrupt), launcher.up(open_home(), port, control_port) as stack:
        at = stack.addresses
        lines = [
            "dyemark is ready, and marks every reply. Stop it with Ctrl-C.",
            f"  gateway  {at.gateway_url}",
            f"  model    {at.model}",
            "  API key  run `dyemark keys gateway`",
            f"  metrics  {at.control_url}/metrics",
        ]
        show(at.model_dump(exclude={"gateway_key"}), as_json, lines)
        while True:
            time.sleep(0.5)
            for service in stack.services:
                service.require_alive()


@app.command()
def serve(
    model: Annotated[str, typer.Argument(help="A Hugging Face name or a folder.")],
    port: Port = None,
    as_json: Json = False,
) -> None:
    """Serve a model unmarked, to stand in for a suspect."""
    from dyemark_gateway.services import HOST, listen

    with suppress(KeyboardInterrupt), listen(port) as taken:
        import uvicorn

        from dyemark_middleware.engine.server import create_app

        server = uvicorn.Server(uvicorn.Config(create_app(model, model, None), log_level="warning"))
        url = f"http://{HOST}:{taken.getsockname()[1]}/v1"
        show({"url": url, "model": model}, as_json, [f"{model} is ready, unmarked, at {url}"])
        server.run([taken])


def _key_table(stored: list["StoredKey"], if_empty: str) -> Iterator[str]:
    rows = [
        (k.id, k.spec.scheme, k.spec.gamma, f"{k.created_at:%Y-%m-%d %H:%M}", k.commitment) for k in stored
    ]
    return table(("key", "scheme", "gamma", "made (UTC)", "commitment"), rows, if_empty)


@keys.command("list")
def list_keys(as_json: Json = False) -> None:
    """Each key's public ID and commitment."""
    stored = open_home().stored_keys()
    show(stored, as_json, _key_table(stored, "There are no keys."))


@keys.command()
def create(as_json: Json = False) -> None:
    """Make the house keys that the settings call for."""
    from dyemark_gateway.actions import keys

    made = keys.create(open_home())
    show(made, as_json, _key_table(made, "Every mark has its key already."))


@keys.command()
def gateway(as_json: Json = False) -> None:
    """Print the API key that clients of `up` send."""
    home = open_home()
    home.stored_keys()  # refuses a wrong secret
    key = home.secret.api_key("gateway")
    show({"gateway_key": key}, as_json, [key])


@app.command()
def ledger(
    customer: Annotated[str | None, typer.Option(help="Only this customer.")] = None,
    key: Annotated[str | None, typer.Option(help="Only this key.")] = None,
    as_json: Json = False,
) -> None:
    """Who was served under which key, and when."""
    from dyemark.store.ledger import list_entries

    entries = list_entries(open_home().database, customer, key)
    rows = (
        (f"{e.period:%Y-%m-%d %H:%M}", e.customer, e.model, e.key, e.delta, e.requests, e.tokens)
        for e in entries
    )
    header = ("from (UTC)", "customer", "model", "key", "delta", "requests", "tokens")
    show(entries, as_json, table(header, rows, "Nobody has been served."))
