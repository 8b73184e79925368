"""Commands that examine texts, and prepare the methods that do."""

from pathlib import Path
from typing import Annotated

import typer

from dyemark.extras import for_method, needing
from dyemark.printing import table
from dyemark_gateway.cli.output import Json, open_home, progress, show
from dyemark_gateway.describing import describe

app = typer.Typer()
prompts = typer.Typer(help="Pools of prompts.")
app.add_typer(prompts, name="prompts")

EXACT = "residual, counts or gradient; uncalibrated:"
DEFAULT = " [default: residual for token marks, gradient for steering]"
Keys = Annotated[list[str] | None, typer.Option("--key", help="A key's ID.  [default: the house keys]")]
Anchors = Annotated[list[str] | None, typer.Option("--anchor", help="A model, or a file of its replies.")]


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="Plain text.")],
    method: Annotated[
        str | None, typer.Option(help=f"{EXACT} cosine, mlp, lda, perplexity or contrast. {DEFAULT}")
    ] = None,
    keys: Keys = None,
    as_json: Json = False,
) -> None:
    """Did this text come from our model, which passages of it, and for which customer?"""
    with needing(for_method(method)), progress() as report:
        from dyemark_gateway.actions import texts

        finding = texts.check(open_home(), file, method, keys or (), report)
    show(finding, as_json, describe(finding))


@app.command()
def audit(
    file: Annotated[Path, typer.Argument(help="Prompts and replies: .jsonl, .json or .csv.")],
    method: Annotated[str | None, typer.Option(help=f"{EXACT} lidet, cosine or mlp. {DEFAULT}")] = None,
    decoys: Annotated[int, typer.Option(help="Repeat under so many unused keys.")] = 0,
    keys: Keys = None,
    anchors: Anchors = None,
    as_json: Json = False,
) -> None:
    """Was the model behind these replies trained on ours?"""
    with needing(for_method(method)), progress() as report:
        from dyemark_gateway.actions import texts

        finding = texts.audit(open_home(), file, method, keys or (), decoys, anchors or (), report)
    show(finding, as_json, describe(finding))


@app.command()
@needing("models")
def fit(
    file: Annotated[Path, typer.Argument(help="By people: prompts with replies, or plain text.")],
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
    lines = [
        *table(("method", "tells", "on prompts held out"), rows, ""),
        f"Each AUROC rests on {made.test_texts} texts. Saved in {made.file}.",
    ]
    show(made, as_json, lines)


@prompts.command()
@needing("models")
def rank(
    file: Annotated[Path, typer.Argument(help="Prompts: .jsonl, .json or .csv.")],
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
