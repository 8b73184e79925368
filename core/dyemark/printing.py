"""Values as people read them, on a terminal or a page."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dyemark.findings import Customer, Finding, Passage

_JOINERS = "\u200c\u200d"
"""Invisible, but part of how Persian and Indic scripts are spelled."""


def printable(text: str) -> str:
    """One line that can't steer a terminal, or turn the text around it."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in _JOINERS else c.encode("unicode_escape").decode() for c in text
    )


def chance(result: Finding | Customer | Passage) -> str:
    """The p-value, even where it is too small for a float."""
    if result.log10_p is None:
        return "none"
    return f"{result.p_value:.2g}" if result.p_value else f"1e{result.log10_p:.0f}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> Iterator[str]:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    if len(cells) == 1:
        yield if_empty
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
