"""Commands for counsel, for the other side's expert, and for an agent."""

from pathlib import Path
from typing import Annotated

import typer

from dyemark.extras import needing
from dyemark.printing import table
from dyemark_gateway.cli.output import Json, open_home, progress, show

app = typer.Typer()


@app.command()
def report(
    finding: Annotated[str, typer.Argument(help="A finding's ID.")],
    out: Annotated[Path | None, typer.Option(help="A folder.  [default: reports, in the home]")] = None,
    transcript: Annotated[Path | None, typer.Option(help="An audit's file, if it has moved.")] = None,
    as_json: Json = False,
) -> None:
    """Write a finding's report, and its evidence bundle."""
    from dyemark_gateway.actions import reports

    made = reports.write(open_home(), finding, out, transcript)
    show(made, as_json, [f"report  {made.report}", f"bundle  {made.bundle or f'none: {made.no_bundle}'}"])


@app.command()
def verify(
    bundle: Annotated[Path, typer.Argument(help="From `dyemark report`.")],
    keys: Annotated[list[Path] | None, typer.Option("--key", help="From `dyemark keys disclose`.")] = None,
    reference: Annotated[
        str | None, typer.Option(help="The unmarked model, to recompute the weights.")
    ] = None,
    authority: Annotated[Path | None, typer.Option(help="A timestamp authority's root, as PEM.")] = None,
    signer: Annotated[str | None, typer.Option(help="The signer that the operator published.")] = None,
    as_json: Json = False,
) -> None:
    """Recompute a finding from its bundle, offline. The exit status is 1 if a check fails."""
    with needing("models" if reference else "verify"), progress() as told:
        from dyemark_gateway.actions import verifications

        result = verifications.verify(bundle, keys or (), reference, authority, signer, told)
    failed = [one.name for one in result.checks if one.outcome == "failed"]
    if failed:
        verdict = f"FAILED: {', '.join(failed)}. Do not rely on this bundle."
    elif result.verified:
        trust = ", with its weights taken on trust" * result.weights_on_trust
        figures = f"log10 p {result.log10_p:.3f} against a threshold of {result.threshold:.2g}"
        verdict = f"Verified{trust}: finding {result.id} is {result.verdict}, at {figures}."
    else:
        verdict = "Not verified: no check failed, but some that a verdict needs were not made."
    rows = ((one.name, one.outcome, one.detail) for one in result.checks)
    show(result, as_json, [*table(("check", "result", "why"), rows, ""), verdict])
    raise typer.Exit(bool(failed))


@app.command()
@needing("watch")
def mcp(
    admin: Annotated[
        bool, typer.Option("--admin", help="Also add suspects, probe, check and write.")
    ] = False,
) -> None:
    """Serve an agent over standard input and output. It only reads, unless told otherwise."""
    from dyemark.home import Home
    from dyemark_gateway.mcp_server import create_server

    create_server(Home(keep_models=True), admin).run()
