"""`dyemark works`."""

from pathlib import Path
from typing import Annotated

import typer

from dyemark.extras import needing
from dyemark.printing import table
from dyemark_gateway.cli.output import Json, open_home, progress, show

app = typer.Typer(help="The company's texts, and controls to compare them with.")

Names = Annotated[list[str], typer.Argument(help="IDs or names.")]


@app.command()
@needing("works")
def add(
    paths: Annotated[
        list[Path], typer.Argument(help="Files or folders: txt, md, html, epub, docx, pdf, jsonl, json, csv.")
    ],
    control: Annotated[
        bool, typer.Option("--control", help="Of like kind and date, and not ours to protect.")
    ] = False,
    unpublished: Annotated[bool, typer.Option("--unpublished", help="Never send any of it.")] = False,
    as_json: Json = False,
) -> None:
    """Register works. A file that is refused does not keep the others out."""
    from dyemark_gateway.actions import works

    with progress() as report:
        done = works.add(open_home(), paths, control, not unpublished, report)
    counts = f"{done.duplicates:,} duplicate(s) and {done.refused:,} refused"
    show(
        done,
        as_json,
        [*done.causes, f"Added {done.added:,} work(s) with {done.passages:,} passages; {counts}."],
    )


@app.command("list")
def list_works(as_json: Json = False) -> None:
    """The registered works."""
    from dyemark.store.works import list_works

    found = list_works(open_home().database)
    rows = (
        (w.id, "sealed" if w.sealed else w.role, "yes" if w.published else "no", w.tokens or "", w.name)
        for w in found
    )
    show(found, as_json, table(("work", "kind", "published", "tokens", "name"), rows, "There are no works."))


@app.command()
def remove(names: Names, as_json: Json = False) -> None:
    """Forget works. A sealed one's twins stay."""
    from dyemark_gateway.actions import works

    gone = works.remove(open_home(), names)
    kept = " Its twins stay, and are tested once it is published."
    show(gone, as_json, (f"Removed {work.name}.{kept * work.sealed}" for work in gone))


@app.command()
def publish(names: Names, as_json: Json = False) -> None:
    """Record that works are public now, so that probes may send parts of them."""
    from dyemark_gateway.actions import works

    ids = works.publish(open_home(), names)
    show({"published": ids}, as_json, [f"Probes may now send parts of {len(ids):,} work(s)."])


@app.command()
@needing("works")
def seal(
    paths: Annotated[list[Path], typer.Argument(help="Manuscripts or folders: txt, md, html, epub, docx.")],
    canaries: Annotated[int, typer.Option(min=0, max=10_000, help="Also propose so many made-up facts.")] = 0,
    approve: Annotated[bool, typer.Option("--approve", help="The author has read the twins: draw.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for the copies to publish.")] = Path("sealed"),
    as_json: Json = False,
) -> None:
    """Propose twins for manuscripts; with --approve, let the key choose, and write the copies to publish."""
    from dyemark_gateway.actions import works

    done, refused = works.seal(open_home(), paths, canaries, out if approve else None)
    rows = ((one.name, one.state, one.pairs, one.canaries, one.file) for one in done)
    advice = (
        "Publish only these copies, then run `dyemark works publish`. Run `dyemark keys backup` now."
        if approve
        else "Have the author read each file, and delete, change or add lines. Then add --approve."
    )
    lines = [*refused, *table(("work", "state", "pairs", "canaries among them", "file"), rows, ""), advice]
    show({"works": done, "refused": refused}, as_json, lines)
