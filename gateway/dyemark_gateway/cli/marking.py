"""Commands for the platform engineer: set up, serve, and see who had which key."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from dyemark.extras import needing
from dyemark.printing import table
from dyemark_gateway.cli.output import Json, minute, open_home, progress, show
from dyemark_gateway.cli.spreadsheets import Csv, show_csv

if TYPE_CHECKING:
    from dyemark.endpoints import Endpoint
    from dyemark.policy import Layer

app = typer.Typer()

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="[default: a free one]")]
Schemes = Annotated[
    list[str] | None, typer.Option(help="words, unigram, kgw or steering; give several to layer them.")
]
KeyVariable = Annotated[str | None, typer.Option(help="The variable that holds its API key.")]


@app.command()
def init(
    model: Annotated[str, typer.Option(help="Our model: a Hugging Face name or a folder.")],
    scheme: Schemes = None,
    delta: Annotated[
        float | None, typer.Option(help="Each token mark's strength.  [default: 2 for words, else 1]")
    ] = None,
    database_url_env: Annotated[
        str | None, typer.Option(help="The variable that holds a PostgreSQL URL.  [default: use SQLite]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write settings, master secret, house key and database. Never overwrites."""
    from dyemark.errors import InputError
    from dyemark.marks import DEFAULT_SCHEME
    from dyemark_gateway.actions import homes, strengths

    layers = strengths.plain_layers(scheme or [DEFAULT_SCHEME], **({} if delta is None else {"delta": delta}))
    if delta is not None and all(layer.steers for layer in layers):
        raise InputError("steering's strength is calibrated, not given; leave out --delta")
    home = open_home()
    with progress() as report:
        made = homes.init(home, model, layers, report, database_url_env=database_url_env)
    secret = "the master secret" if home.given_secret else home.secret_file
    lines = [
        f"Made a home in {made.home}, with the house key {' and '.join(key.id for key in made.keys)}.",
        f"Back up {secret}: without it, no mark can be detected.",
        f"Next, run `dyemark up`. Its clients send the API key {made.gateway_key}",
    ]
    show(made, as_json, lines)


@app.command()
def up(port: Port = None, control_port: Port = None, as_json: Json = False) -> None:
    """Start the gateway, the engine, the control API and the watcher, on loopback."""
    from dyemark import extras

    extras.require("all", *extras.PROXY, *([] if (home := open_home()).settings.engine else ["torch"]))
    from dyemark_gateway import launcher

    with suppress(KeyboardInterrupt), launcher.up(home, port, control_port) as stack:
        at = stack.addresses
        lines = [
            f"dyemark is ready, in mode {home.settings.policy.mode}. Stop it with Ctrl-C.",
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
@needing("models")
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


def _endpoint(url: str | None, api_key_env: str | None) -> Endpoint | None:
    from dyemark.endpoints import Endpoint
    from dyemark.errors import InputError

    if api_key_env and not url:
        raise InputError("--api-key-env belongs to a --url; give both")
    return Endpoint(url=url, api_key_env=api_key_env) if url else None


@app.command()
@needing("models")
def calibrate(
    kl: Annotated[float, typer.Option(help="The budget, in nats a token.")] = 0.05,
    scheme: Schemes = None,
    prompts: Annotated[int, typer.Option(min=1, max=1000, help="How many prompts to sample.")] = 32,
    url: Annotated[
        str | None, typer.Option(help="An engine.  [default: the settings', or else local]")
    ] = None,
    api_key_env: KeyVariable = None,
    as_json: Json = False,
) -> None:
    """Find the strength for a KL budget, and for steering the layer and sparsity too."""
    from dyemark_gateway.actions import strengths

    with progress() as report:
        found = strengths.calibrate(
            open_home(), kl, prompts, _endpoint(url, api_key_env), report, scheme or ()
        )

    def written(layer: Layer) -> str:
        site = f'weights: "{layer.weights}", layer: {layer.layer}, coordinates: {layer.coordinates}'
        fields = site if layer.steers else f"gamma: {layer.gamma:g}"
        return f"{{scheme: {layer.scheme}, {fields}, delta: {layer.delta:g}}}"

    tried = [(one.layer, one.coordinates, f"{one.delta:.3g}", f"{one.z:.1f}") for one in found.tried]
    lines = [
        *(table(("layer", "coordinates", "delta", "z of 256 tokens"), tried, "") if tried else ()),
        *([f"The settings' marks cost {found.current_kl:.3g} nats a token."] if found.current_kl else ()),
        f"For {found.kl:.3g} nats a token, measured over {found.tokens:,}, write in dyemark.yaml:",
        "marks:",
        *(f"  - {written(layer)}" for layer in found.marks),
        *(["policy:", f"  customer_mark: {written(found.customer_mark)}"] if found.customer_mark else []),
    ]
    show(found, as_json, lines)


@app.command()
def doctor(
    url: Annotated[
        str | None, typer.Option(help="The gateway.  [default: the settings', or that of up]")
    ] = None,
    api_key_env: KeyVariable = None,
    as_json: Json = False,
) -> None:
    """Send real requests through the gateway, and say whether each deployment marks them."""
    from dyemark_gateway.actions import gateways

    health = gateways.doctor(open_home(), _endpoint(url, api_key_env))
    rows = (
        (one.model, one.deployment[:16], f"{one.fault}: {one.remedy}" if one.fault else "marked")
        for one in health.deployments
    )
    verdict = "Every deployment of our model marks its replies." if health.marked else "A link is broken."
    show(health, as_json, [*table(("model", "deployment", "result"), rows, ""), verdict])


@app.command()
def ledger(
    customer: Annotated[str | None, typer.Option(help="Only this customer.")] = None,
    key: Annotated[str | None, typer.Option(help="Only this key.")] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Who was served under which key, and when."""
    from dyemark.store.ledger import Entry
    from dyemark_gateway.actions import ledger

    entries = ledger.entries(open_home(), customer, key)
    if as_csv:
        return show_csv(list(Entry.model_fields), map(vars, entries), as_json)
    rows = (
        (minute(e.period), minute(e.until), e.customer, e.model, e.key, e.delta, e.requests, e.tokens)
        for e in entries
    )
    header = ("from (UTC)", "until", "customer", "model", "key", "delta", "requests", "tokens")
    return show(entries, as_json, table(header, rows, "Nobody has been served."))
