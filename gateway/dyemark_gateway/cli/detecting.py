"""Commands for the analyst: examine texts, probe suspects, read findings."""

from pathlib import Path
from typing import Annotated

import typer

from dyemark_gateway.cli.output import Json, chance, describe, minute, open_home, progress, show, table

app = typer.Typer()
suspects = typer.Typer(help="The endpoints that we probe.")
prompts = typer.Typer(help="Pools of prompts.")
app.add_typer(suspects, name="suspects")
app.add_typer(prompts, name="prompts")

_EXACT = "residual, counts or gradient; uncalibrated:"
_DEFAULT = " [default: residual for token marks, gradient for steering]"
Keys = Annotated[list[str] | None, typer.Option("--key", help="A key's ID.  [default: the house keys]")]
Anchors = Annotated[list[str] | None, typer.Option("--anchor", help="A model, or a .jsonl of its replies.")]


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="Plain text.")],
    method: Annotated[
        str | None, typer.Option(help=f"{_EXACT} cosine, mlp, lda, perplexity or contrast. {_DEFAULT}")
    ] = None,
    keys: Keys = None,
    as_json: Json = False,
) -> None:
    """Did this text come from our model, which passages of it, and for which customer?"""
    from dyemark_gateway.actions import texts

    with progress() as report:
        finding = texts.check(open_home(), file, method, keys or (), report)
    show(finding, as_json, describe(finding))


@app.command()
def audit(
    file: Annotated[Path, typer.Argument(help="JSON Lines with `prompt` and `reply`.")],
    method: Annotated[str | None, typer.Option(help=f"{_EXACT} lidet, cosine or mlp. {_DEFAULT}")] = None,
    decoys: Annotated[int, typer.Option(min=0, max=1_000_000, help="Repeat under so many unused keys.")] = 0,
    keys: Keys = None,
    anchors: Anchors = None,
    as_json: Json = False,
) -> None:
    """Was the model behind these replies trained on ours?"""
    from dyemark_gateway.actions import texts

    with progress() as report:
        finding = texts.audit(open_home(), file, method, keys or (), decoys, anchors or (), report)
    show(finding, as_json, describe(finding))


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help="By people: .jsonl with `prompt` and `reply`, or plain text.")],
    prompts: Annotated[
        int, typer.Option(min=10, max=10_000, help="The most rows or paragraphs to use.")
    ] = 200,
    keys: Annotated[
        list[str] | None, typer.Option("--key", help="A customer's steering key, for mlp.")
    ] = None,
    anchor: Annotated[str | None, typer.Option(help="Another model.  [default: the settings' first]")] = None,
    as_json: Json = False,
) -> None:
    """Train the uncalibrated methods lda, perplexity, contrast and mlp on our model."""
    from dyemark_gateway.actions import classifiers

    with progress() as report:
        made = classifiers.fit(open_home(), file, prompts, keys or (), anchor, report)
    rows = [(name, "our model or a person", f"AUROC {value:.3f}") for name, value in made.auroc.items()]
    rows += [] if made.mlp_f1 is None else [("mlp", "which key, or none", f"F1 {made.mlp_f1:.3f}")]
    lines = [*table(("method", "tells", "on prompts held out"), rows, ""), f"Saved in {made.file}."]
    show(made, as_json, lines)


@suspects.command()
def add(
    name: str,
    model: Annotated[str, typer.Option(help="The endpoint's name for it; without --url, provider/model.")],
    url: Annotated[
        str | None, typer.Option(help="An OpenAI-style API, such as https://example.com/v1.")
    ] = None,
    api_key_env: Annotated[str | None, typer.Option(help="The variable that holds its API key.")] = None,
    as_json: Json = False,
) -> None:
    """Register an endpoint."""
    from dyemark.suspects import Suspect
    from dyemark_gateway.actions import suspects

    added = suspects.add(open_home(), Suspect(name=name, model=model, url=url, api_key_env=api_key_env))
    show(added, as_json, [f"Added {name}. Probe it with `dyemark probe {name}`."])


@suspects.command("list")
def list_suspects(as_json: Json = False) -> None:
    """The registered endpoints."""
    from dyemark.store.suspects import list_suspects

    found = list_suspects(open_home().database)
    rows = [(s.name, s.model, s.url or "", s.api_key_env or "") for s in found]
    show(found, as_json, table(("suspect", "model", "url", "key from"), rows, "There are no suspects."))


@app.command()
def probe(
    name: str,
    method: Annotated[str | None, typer.Option(help=f"{_EXACT} lidet. {_DEFAULT}")] = None,
    tokens: Annotated[int | None, typer.Option(help="How many tokens of replies to collect.")] = None,
    pool: Annotated[Path | None, typer.Option(help="A private pool: JSON Lines with `prompt`.")] = None,
    domains: Annotated[list[str] | None, typer.Option("--domain", help="Only this domain's prompts.")] = None,
    anchors: Anchors = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and send nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Take one look at a suspect now."""
    from dyemark.errors import InputError
    from dyemark.settings import Probing
    from dyemark_gateway.actions import methods, suspects

    home = open_home()
    given = {"tokens": tokens, "pool": pool and str(pool.absolute()), "domains": domains or None}
    probing = Probing(
        **home.settings.probing.model_dump() | {k: v for k, v in given.items() if v is not None}
    )
    if dry_run:
        if method not in (None, *methods.EXACT):
            raise InputError("--dry-run shows the plan of the exact methods; leave out --method")
        intent = suspects.intend(home, name, probing)
        opening = (
            f"Would ask {name} these prompts, in order, until its replies hold {probing.tokens:,} tokens:"
        )
        show(intent, as_json, [opening, *intent.prompts])
        return
    with progress() as report:
        finding = suspects.probe(home, name, probing, method, anchors or (), report)
    show(finding, as_json, describe(finding))


@app.command()
def findings(
    suspect: Annotated[str | None, typer.Option(help="Only this suspect's.")] = None, as_json: Json = False
) -> None:
    """Past findings, newest first."""
    from dyemark.store.findings import list_findings

    found = list_findings(open_home().database, suspect)
    rows = (
        (
            f.id,
            minute(f.created_at),
            f.suspect or f"({f.origin})",
            f.method + ("" if f.calibrated else " (uncalibrated)"),
            f.verdict + (f" ({f.reason})" if f.reason else ""),
            chance(f),
            f.tokens,
        )
        for f in found
    )
    header = ("finding", "made (UTC)", "suspect", "method", "verdict", "p", "tokens")
    show(found, as_json, table(header, rows, "There are no findings."))


@prompts.command()
def rank(
    file: Annotated[Path, typer.Argument(help="JSON Lines with `prompt`.")],
    anchors: Anchors = None,
    as_json: Json = False,
) -> None:
    """Print a pool again as JSON Lines, with a priority for each prompt. Reads no key."""
    import json

    from dyemark_gateway.actions import prompts

    with progress() as report:
        ranked = prompts.rank(open_home(), file, anchors or (), report)
    if as_json:
        show(ranked, as_json, [])
    else:
        print("\n".join(json.dumps(row.model_dump(), ensure_ascii=False) for row in ranked))
