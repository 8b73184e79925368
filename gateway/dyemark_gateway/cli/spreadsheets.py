"""CSV in which a spreadsheet finds no formula, whichever separator it splits on."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, cast

import typer

from dyemark.printing import printable

Csv = Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet. Times are in UTC.")]

_FORMULA = re.compile(r"""(^|[,;|])(?=[ "]*[-=+@＝＋－＠])""")
_NUMBER = re.compile(r"\d+(e\d+)?")
"""An ID that looks like one would lose digits."""


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if not isinstance(value, str):
        return value
    return "'" + value if _NUMBER.fullmatch(value) else _FORMULA.sub(r"\1'", printable(value))


def show_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]], as_json: bool) -> None:
    if as_json:
        raise typer.BadParameter("give --csv or --json, not both")
    # Without a byte-order mark, Excel takes UTF-8 for the local code page.
    out = cast(io.TextIOWrapper, sys.stdout)
    out.reconfigure(encoding="utf-8-sig", newline="")
    writer = csv.writer(out)
    writer.writerow(columns)
    writer.writerows([_cell(row[name]) for name in columns] for row in rows)
    out.flush()
