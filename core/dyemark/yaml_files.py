"""YAML from a user's file, within limits and without surprises."""

import re
from pathlib import Path
from typing import Any

import yaml

from dyemark.errors import InputError, first_line
from dyemark.files import open_text
from dyemark.numerals import GROUPED

MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 20
MAX_VALUES = 500_000
"""With every alias written out."""

_MISREAD = re.compile(rf"{GROUPED.pattern}|[-+]?0[\d_]+|.*:.*")
"""YAML takes 20.000 for 20, 020000 for octal and 1:30 for 90."""


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would let the last of two equal names win silently."""
        seen = set()
        for name, _ in node.value:
            if str(name.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name.value} is set twice", problem_mark=name.start_mark)
            seen.add(str(name.value))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """What YAML would misread stays text, for its field to read or refuse."""
        if _MISREAD.fullmatch(node.value):
            return node.value
        return yaml.CSafeLoader.yaml_constructors[node.tag](self, node)


for _tag in "int", "float":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


def _require_bounded(text: str) -> None:
    """Before loading, where deep nesting would crash the process, and aliases of aliases fill its memory."""
    total, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            sizes[event.anchor] = MAX_VALUES  # while it could come to hold itself
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"its nesting goes past {MAX_DEPTH} levels")
        if total > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")


def load_yaml(path: Path) -> Any:
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: more than {MAX_CHARACTERS:,} characters; shorten it")
    try:
        _require_bounded(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        lines = text.split("\n")
        tabbed = line <= len(lines) and lines[line - 1].lstrip(" ").startswith("\t")
        cause = "a tab indents this line; use spaces" if tabbed else f"{error.problem}; correct the YAML"
        raise InputError(f"{path}:{line}: {cause}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {first_line(error)}; correct the YAML") from None
    except LookupError, TypeError, AttributeError:  # as PyYAML raises for `!!bool maybe`
        raise InputError(f"{path}: a value does not fit its !! tag; remove the tag") from None
