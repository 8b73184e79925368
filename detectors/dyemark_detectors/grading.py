"""Scoring one reply of an evaluation set. Nothing in a reply is ever run."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dyemark.dialogues import as_task
from dyemark.rows import Layout
from dyemark.transcripts import Text

_NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
_WRAPPED = re.compile(r"(?s)```[^\n`]*\n(.*?)(?:```|\Z)|<tool_call>(.*?)</tool_call>")


class Task(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    prompt: Text
    answer: Text = ""
    expect: Literal["number", "text", "json", "tool", "python"] | None = None
    """For `tool`, the answer is the tool's name."""


TASKS = Layout(Task, as_task)


def _inner(reply: str) -> str:
    """The first fenced block or tool call, or else all."""
    found = _WRAPPED.search(reply)
    return (found[1] or found[2] or "") if found else reply


def _json(reply: str) -> Any:
    try:
        return json.loads(_inner(reply))
    except ValueError, RecursionError:
        return None


def _parses(reply: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(ast.parse(_inner(reply)).body)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return False


def _last_number(text: str) -> float | None:
    numbers = _NUMBER.findall(text)
    return float(numbers[-1].replace(",", "")) if numbers else None


def _calls(reply: str, name: str) -> bool:
    call = _json(reply)
    if not isinstance(call, dict) or not isinstance(call.get("arguments", call.get("parameters")), dict):
        return False
    return call.get("name") == name if name else "name" in call


def grades(task: Task, reply: str) -> Iterator[tuple[str, float]]:
    words = reply.lower().split()
    runs = list(zip(words, words[1:], words[2:], strict=False))
    yield "repeated trigrams", 1 - len({*runs}) / len(runs) if runs else 0.0
    match task.expect:
        case "number":
            yield (
                "right number",
                (number := _last_number(reply)) is not None and number == _last_number(task.answer),
            )
        case "text":
            yield "holds the answer", task.answer.strip().casefold() in reply.casefold()
        case "json":
            yield "valid JSON", isinstance(_json(reply), dict | list)
        case "tool":
            yield "valid tool call", _calls(reply, task.answer.strip())
        case "python":
            yield "code parses", _parses(reply)
