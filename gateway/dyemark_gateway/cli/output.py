"""Results on standard output, and progress on standard error."""

import atexit
import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dyemark.printing import printable
from dyemark.progress import Progress

if TYPE_CHECKING:
    from dyemark.home import Home

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

_PLAIN_PROGRESS_SECONDS = 15


def open_home() -> Home:
    from dyemark.home import Home

    atexit.register((home := Home()).close)
    return home


def show(result: Any, as_json: bool, lines: Iterable[str]) -> None:
    from pydantic_core import to_jsonable_python

    text = json.dumps(to_jsonable_python(result)) if as_json else "\n".join(map(printable, lines))
    print(text, flush=True)


def minute(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""


@contextmanager
def progress() -> Iterator[Progress]:
    """Bars on a terminal; elsewhere, a line now and then."""
    if not sys.stderr.isatty():
        yield _plain_progress()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:

        def report(stage: str, done: int, total: int | None) -> None:
            if not display.tasks or display.tasks[-1].description != printable(stage):
                for task in display.task_ids[-1:]:
                    display.update(task, total=1, completed=1)
                display.add_task(printable(stage), total=total, count="")
            display.update(display.task_ids[-1], completed=done, count=_count(done, total))

        yield report


def _count(done: int, total: int | None) -> str:
    return f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""


def _plain_progress() -> Progress:
    last, since = "", time.monotonic()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal last, since
        if stage != last or time.monotonic() - since > _PLAIN_PROGRESS_SECONDS:
            last, since = stage, time.monotonic()
            print(f"{printable(stage)}… {_count(done, total)}".rstrip(), file=sys.stderr, flush=True)

    return report
