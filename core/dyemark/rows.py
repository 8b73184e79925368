"""Rows from a user's file: JSON Lines, a JSON list, or a table as spreadsheets save it."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from pydantic import BaseModel, ValidationError

from dyemark.errors import InputError, first_fault
from dyemark.files import not_text, open_text

MAX_ROW_CHARACTERS = 16_000_000
MAX_DOCUMENT_CHARACTERS = 64_000_000
MAX_DOCUMENT_VALUES = 4_000_000
"""A JSON list is read whole. JSON Lines and tables are streamed, and may be of any size."""

_TABLES = ".csv", ".tsv"
_TITLE_LINES = 20
_INDEX_CHARACTERS = 20
_SEPARATORS = "\x1f,;\t|"
"""The first is in no text, and keeps a table of one column whole."""
_BLANK = _SEPARATORS + " \r\n\xa0"
_NAME = re.compile(r"[\s\ufeff]*+(?:[\w#.-]++\s*+){1,3}")
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]+|```\w*)*+")
_TOO_DEEP = "nested too deeply; flatten it"

Fields = dict[str, Any]
Placed = Iterator[tuple[str, object]]
"""Each value of a file, after its place there."""

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES


def holds_rows(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json", *_TABLES)


@lru_cache(1024)
def _plain(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").replace("\ufeff", "").split())


def plainly_named(pairs: Iterable[tuple[Any, Any]]) -> Fields:
    """`API key-Env` is `api_key_env`."""
    fields: Fields = {}
    for name, value in pairs:
        if (name := _plain(str(name))) in fields:
            raise ValueError(f"{name[:40]} is set twice; rename or remove one")
        fields[name] = value
    return fields


def _object(pairs: list[tuple[str, Any]]) -> Fields:
    """JSON keeps only the last of a repeated name. With a space after it, `plainly_named` sees both."""
    fields: Fields = {}
    for name, value in pairs:
        fields[f"{name} " if name in fields and fields[name] != value else name] = value
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=lambda _: None)  # pandas writes NaN


@dataclass(frozen=True)
class Layout[Row: BaseModel]:
    """One kind of row, however it was saved."""

    shape: type[Row]
    adapt: Callable[[Fields], Fields] = dict
    """From other people's fields to the shape's. It raises `ValueError` where they are ambiguous."""
    vet: Callable[[Fields], object] = dict
    """Sees what the file holds around its rows, and may raise the same."""

    def read(self, path: Path) -> Iterator[Row]:
        for row in self.rows_or_errors(path):
            if isinstance(row, InputError):
                raise row
            yield row

    def rows_or_errors(self, path: Path) -> Iterator[Row | InputError]:
        """For a reader that goes on after a bad row."""
        with open_text(path) as file:
            tabular = is_table(path)
            for place, value in self._table(_lines(file, path), path) if tabular else self._json(file, path):
                try:
                    yield self.parse(value, f"{path}:{place}")
                except InputError as error:
                    yield error

    def parse(self, value: object, place: str) -> Row:
        try:
            if isinstance(value, ValueError):
                raise value
            if not isinstance(value, Mapping):
                wanted = ", ".join(f'"{name}": "…"' for name in self._required)
                raise ValueError(
                    f"not a JSON object; write each row as {{{wanted}}}, or save a table as .csv"
                )
            fields = self.adapt(plainly_named(value.items()))
            return self.shape.model_validate(
                {name: one for name, one in fields.items() if one is not None or name not in self._optional}
            )
        except RecursionError:
            raise InputError(f"{place}: {_TOO_DEEP}") from None
        except ValidationError as error:
            raise InputError(f"{place}: {first_fault(error)}") from None
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None

    @cached_property
    def _required(self) -> list[str]:
        return [name for name, field in self.shape.model_fields.items() if field.is_required()]

    @cached_property
    def _optional(self) -> set[str]:
        return self.shape.model_fields.keys() - {*self._required}

    def _fits(self, names: Iterable[str]) -> bool:
        """Whether a row with these names has all that the shape needs."""
        try:
            return self.adapt(dict.fromkeys(map(_plain, names), "")).keys() >= {*self._required}
        except ValueError:
            return True

    def _json(self, file: TextIO, path: Path) -> Placed:
        for line, value in _json_values(file, path):
            if isinstance(value, dict) and self._wraps(value):
                rows = next(name for name, one in value.items() if isinstance(one, list) and one)
                yield from self._around(line, {_plain(n): one for n, one in value.items() if n != rows})
                value = value[rows]
            if not isinstance(value, list):
                yield line, value
                continue
            for number, item in enumerate(value, start=1):
                bare = isinstance(item, str) and len(self._required) == 1
                yield f"{line}: item {number}", {self._required[0]: item} if bare else item

    def _around(self, line: str, fields: Fields) -> Placed:
        try:
            self.vet(fields)
        except (ValueError, RecursionError) as error:
            yield line, error if isinstance(error, ValueError) else ValueError(_TOO_DEEP)

    def _wraps(self, fields: Fields) -> bool:
        """As `{"data": […]}` does."""
        lists = [(name, one) for name, one in fields.items() if isinstance(one, list) and one]
        if len(lists) != 1 or self._fits(fields):
            return False
        [(name, [first, *_])] = lists
        return len(fields) == 1 or self._fits(first if isinstance(first, dict) else [name.removesuffix("s")])

    def _header(self, opening: list[str], path: Path) -> tuple[int, str]:
        """Its line and its separator. A title may be one of its names, so mere names right below it win."""
        found, needed = None, 0
        for number, line in enumerate(opening):
            if not line.strip(_BLANK):
                continue
            separator = next((one for one in _SEPARATORS if self._fits(_cells(line, one))), None)
            cells = _cells(line, separator or ",")
            ours = len(self.shape.model_fields.keys() & map(_plain, cells))
            if found and not (separator and all(map(_NAME.fullmatch, cells)) and ours >= needed):
                break
            if separator:
                found, needed = (number, separator), max(1, ours) if len(cells) > 1 else 0
        if not found:
            wanted = " and ".join(self._required)
            raise InputError(f"{path}: no header in the first {_TITLE_LINES} lines; add one with {wanted}")
        return found

    def _table(self, lines: Iterator[str], path: Path) -> Placed:
        opening = list(islice(lines, _TITLE_LINES))
        start, separator = self._header(opening, path)
        title = [cell for line in opening[:start] for cell in _cells(line, separator)]
        yield from self._around("1", {"the title": title})
        spaced = f"{separator} " in opening[start]
        reader = csv.reader(
            chain(opening[start:], lines), delimiter=separator, skipinitialspace=spaced, strict=True
        )
        line = start + 1
        try:
            names = [_plain(cell) for cell in next(reader)]
            line = start + reader.line_num + 1
            for cells in reader:
                repeated = len(cells) == len(names) and all(map(_is_name, cells, names, strict=True))
                if "".join(cells).strip(_BLANK) and not repeated:
                    yield str(line), self._record(names, cells)
                line = start + reader.line_num + 1
        except csv.Error:
            raise InputError(
                f'{path}:{line}: a quote is not closed, or not doubled; write " inside a cell as ""'
            ) from None

    def _record(self, names: list[str], cells: list[str]) -> Fields | ValueError:
        """An empty cell takes its field's default. An index, which has no name, is dropped."""
        named = max(place for place, name in enumerate(names) if name) + 1
        if "".join(cells[named:]).strip():
            return ValueError("more cells than the header names; put text with a separator in quotes")
        try:
            fields = plainly_named(
                (name or f"column {place}", cell)
                for place, (name, cell) in enumerate(zip(names, cells, strict=False), start=1)
                if name or len(cell) > _INDEX_CHARACTERS
            )
        except ValueError as error:
            return error
        return {name: cell for name, cell in fields.items() if cell.strip() or name not in self._optional}


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), ())
    return [cell for cell in cells if cell.strip()]


def _is_name(cell: str, name: str) -> bool:
    return len(cell) < 100 and _plain(cell) == name


def _lines(file: TextIO, path: Path, first: int = 1) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS), ""), start=first):
        if len(line) == MAX_ROW_CHARACTERS:
            raise InputError(f"{path}:{number}: a row ends at {len(line):,} characters; split it")
        if "\0" in line:
            raise not_text(path)
        yield line


def _json_values(file: TextIO, path: Path) -> Placed:
    """None stands for what is no JSON."""
    number, line = 1, file.readline(MAX_ROW_CHARACTERS)
    while line and _BETWEEN_VALUES.fullmatch(line):
        number, line = number + 1, file.readline(MAX_ROW_CHARACTERS)
    first, spans = line.strip(), len(line) == MAX_ROW_CHARACTERS
    if first.startswith("[") or (first.startswith("{") and (spans or first.endswith(("{", "[", ",")))):
        if len(text := line + file.read(MAX_DOCUMENT_CHARACTERS)) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(
                f"{path}: one JSON document ends at {MAX_DOCUMENT_CHARACTERS:,} characters; save a row a line"
            )
        if text.count("{") + text.count("[") > MAX_DOCUMENT_VALUES:
            raise InputError(
                f"{path}: more than {MAX_DOCUMENT_VALUES:,} values in one document; save a row a line"
            )
        yield from _values_in(text, number)
        return
    for at, text in enumerate(chain([line], _lines(file, path, number + 1)), start=number):
        yield from _values_in(text.rstrip("\n"), at)


def _values_in(text: str, line: int) -> Placed:
    start = end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            fault = ValueError(_TOO_DEEP) if isinstance(error, RecursionError) else None
            yield str(line + text.count("\n", start, getattr(error, "pos", start))), fault
            return
        yield str(line), value
