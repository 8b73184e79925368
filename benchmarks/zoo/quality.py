"""`dyemark quality` of the default mark, on public prompts and on JSON and tool calls of our own making."""

import json
import random
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.harness import public_data
from dyemark_detectors.grading import TASKS
from dyemark_gateway.actions import qualities
from tests.rigs.proxy import make_home
from tests.support import SECRET, write_rows

SIZES = {"maths": (300, 192), "code": (140, 192), "json": (300, 48), "tool": (300, 48)}
"""How many, and the most tokens of a reply."""

_THINGS = "city book river planet song film animal company recipe sport tool language".split()  # noqa: SIM905
_TOOLS = {"get_weather": "the weather in", "find_hotel": "a hotel in", "book_train": "a train to"}
_PLACES = "Paris Lima Oslo Cairo Delhi Tokyo Quito Accra Perth Hanoi".split()  # noqa: SIM905


def _tasks(kind: str) -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    if kind == "maths":
        for one in TASKS.read(public_data("prompts/maths-test.jsonl")):
            yield {"prompt": one.prompt, "answer": one.answer, "expect": "number"}
    if kind == "code":
        for one in sorted(TASKS.read(public_data("prompts/code.jsonl")), key=lambda one: len(one.prompt)):
            yield {"prompt": f"Complete this Python function.\n{one.prompt}", "expect": "python"}
    while kind == "json":
        shown, asked = chance.sample(_THINGS, 2)
        example = json.dumps({"kind": shown, "name": "...", "year": 1900})
        yield {
            "prompt": f"A {shown} as JSON: {example}\nReply with only a {asked} as JSON.",
            "expect": "json",
        }
    while kind == "tool":
        (name, wish), (old, new) = chance.choice([*_TOOLS.items()]), chance.sample(_PLACES, 2)
        example = json.dumps({"name": name, "arguments": {"place": old}})
        prompt = (
            f"For {wish} {old}, the JSON call is {example}\nReply with only the JSON call for {wish} {new}."
        )
        yield {"prompt": prompt, "answer": name, "expect": "tool"}


def measure(kind: str) -> dict[str, Any]:
    count, tokens = SIZES[kind]
    with tempfile.TemporaryDirectory() as folder:
        path = write_rows(Path(folder) / "tasks.jsonl", islice(_tasks(kind), count))
        return qualities.quality(make_home(Path(folder) / "home", SECRET), path, tokens).model_dump(
            mode="json"
        )
