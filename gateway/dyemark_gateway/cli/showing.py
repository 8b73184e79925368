"""`dyemark demo`, and its summary."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyemark.printing import chance
from dyemark_gateway.cli.output import Json, progress, show

if TYPE_CHECKING:
    from dyemark.findings import Finding
    from dyemark_gateway.demo import Result

app = typer.Typer()

_BAR_WIDTH = 48


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="A folder for the report.")] = Path("dyemark-demo"),
    as_json: Json = False,
) -> None:
    """From nothing: mark replies, train a thief's model on them, and catch it."""
    from dyemark import extras

    extras.require("all", *extras.PROXY, "torch")
    with progress() as report:
        report("Loading", 0, None)
        from dyemark_gateway import demo

        result = demo.run(out, report)
    show(result, as_json, summary(result))


def summary(result: Result) -> Iterator[str]:
    from dyemark_gateway import demo

    yield ""
    yield f"We served {demo.TEACHER} through LiteLLM, under a new secret."
    yield f"A thief took {demo.HARVEST.tokens:,} tokens of its replies on maths."
    yield f"The student is {demo.STUDENT} trained on them; the control learned from unmarked ones."
    yield "We then asked both about other subjects. Each bar is the evidence so far, as -log10 p;"
    yield f"the line is the threshold for an alert, p = {result.student.threshold:g}."
    findings = {"student": result.student, "control": result.control}
    longest = max(-point.log10_p for finding in findings.values() for point in finding.growth)
    scale = _BAR_WIDTH / max(longest, -1.5 * math.log10(result.student.threshold))
    for name, finding in findings.items():
        yield ""
        yield f"{name}: {finding.verdict}, p = {chance(finding)}"
        yield from _bars(finding, scale)
    yield ""
    yield f"The student's report is {result.report}. Anyone can recompute it, offline:"
    yield f"  dyemark verify {result.bundle} --key {result.key}"
    yield ""
    yield "To be quick, this mark was over ten times as strong as the default."
    yield "To protect your own model:"
    yield "  dyemark init --model NAME_OR_FOLDER && dyemark up"
    yield "  dyemark suspects add rival --url https://rival.example/v1 --model THEIR_MODEL"
    yield "  dyemark probe rival"


def _bars(finding: Finding, scale: float) -> Iterator[str]:
    line = round(-math.log10(finding.threshold) * scale)
    for point in finding.growth:
        bar = ("█" * round(-point.log10_p * scale)).ljust(_BAR_WIDTH)
        yield f"  {point.tokens:>6,} tokens {bar[:line]}│{bar[line:]} {abs(point.log10_p):5.1f}"
