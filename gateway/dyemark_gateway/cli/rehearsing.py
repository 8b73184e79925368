"""Commands that show, under decoy keys, what our marks catch and what they cost."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyemark.extras import needing
from dyemark.printing import chance, table
from dyemark_gateway.cli.output import Json, open_home, progress, show

if TYPE_CHECKING:
    from dyemark_gateway.actions.qualities import Quality

app = typer.Typer()


@app.command()
@needing("watch", "models")
def drill(
    harvest: Annotated[
        list[int] | None, typer.Option(help="Tokens stolen; give several.  [default: 5000, 20000, 80000]")
    ] = None,
    student: Annotated[
        str | None, typer.Option(help="The thief's base model.  [default: distilgpt2]")
    ] = None,
    prompts: Annotated[Path | None, typer.Option(help="The prompts that the thief asks.")] = None,
    alert: Annotated[bool, typer.Option(help="Fire the test alert, DyemarkDrill.")] = True,
    as_json: Json = False,
) -> None:
    """Train a student on our own marked replies, catch it, and fire a test alert."""
    from dyemark_gateway.actions import drills

    with progress() as report:
        done = drills.drill(
            open_home(), harvest or drills.SIZES, student or drills.STUDENT, prompts, alert, report
        )
    rows = ((f"{t.harvested:,}", t.finding.verdict, chance(t.finding), t.finding.id) for t in done.thefts)
    lines, last = list(table(("tokens stolen", "verdict", "p", "finding"), rows, "")), done.thefts[-1]
    if last.finding.verdict == "detected":
        lines.append(
            f"These marks catch a theft of {last.harvested:,} tokens by {done.student}, "
            f"within {last.probe_tokens:,} probe tokens. One mixed with other text is harder to catch."
        )
    else:
        lines.append(
            "No theft was caught. Try a larger --harvest, or a stronger mark from `dyemark calibrate`."
        )
    lines += ["DyemarkDrill now fires for 15 minutes, wherever Prometheus scrapes this home."] * done.alerted
    show(done, as_json, lines)


@app.command()
@needing("models")
def quality(
    file: Annotated[Path, typer.Argument(help="Rows with `prompt`, and maybe `answer` and `expect`.")],
    max_tokens: Annotated[int, typer.Option(min=1, max=32_768, help="Of each reply.")] = 256,
    temperature: Annotated[float, typer.Option(min=0, max=2)] = 0.8,
    as_json: Json = False,
) -> None:
    """What the marks cost on your own evaluation set, with intervals."""
    from dyemark_gateway.actions import qualities

    with progress() as report:
        found = qualities.quality(open_home(), file, max_tokens, temperature, report)
    show(found, as_json, measures_table(found))


def measures_table(found: Quality) -> Iterator[str]:
    rows = (
        (
            one.name,
            one.tasks,
            *("" if value is None else f"{value:.3f}" for value in (one.unmarked, one.marked)),
            f"{one.difference:+.3f}",
            f"{one.low:+.3f} to {one.high:+.3f}",
        )
        for one in found.measures
    )
    return table(("measure", "tasks", "unmarked", "marked", "difference", "95% interval"), rows, "")
