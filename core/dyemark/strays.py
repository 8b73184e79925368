"""Prose beside a transcript's turns. If the model saw it, an echo would count against the model."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import Any

from dyemark.roles import MODEL_ROLES, REPLIES

_UNSEEN = re.compile(
    r"(unseen|errors?|reasoning|thinking)(_.*)?|raw(_(response|reply|output|body))?"
    r"|tool_calls|function_call|refusal|logprobs"
)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{3}|(?<!\S)[^\W\d_]++[.,;:!?]?(?!\S)")
"""In scripts without spaces, three characters count as one."""
_PROSE_WORDS = 12
"""Labels and dates are shorter."""
_TITLE_WORDS = 30
"""More is allowed around the rows, since that is there only once."""
_PREAMBLE = re.compile(
    r"Below is an instruction that describes a task(, paired with an input that provides further context)?\. "
    r"Write a response that appropriately completes the request\."
)
"""Of Alpaca's `text`."""
_MODEL = re.compile(rf"(?<![a-z])(?:{'|'.join((*MODEL_ROLES, *REPLIES))})(?![a-z])|\[/inst]", re.I)
_NEAR = 40
_PARAGRAPHS = 20
"""A text with so many of the prompt's longest is a copy. Looking for all would take quadratic time."""


def refuse_stray_prose(unread: Iterable[tuple[str, Any]], prompt: str, reply: str) -> None:
    for name, value in unread:
        if not _UNSEEN.fullmatch(name) and _is_stray(_text(value), prompt, reply):
            raise _doubt(name)


def refuse_prose_around(fields: dict[str, Any]) -> None:
    """For a table's title, and the fields beside a list of rows."""
    for name, value in fields.items():
        if not _UNSEEN.fullmatch(name) and _words(_text(value)) >= _TITLE_WORDS:
            raise _doubt(name)


def _doubt(name: str) -> ValueError:
    return ValueError(
        f"{name[:40]}: did the model see this text before it replied? If so, move it to the row's `context`; "
        "if not, remove it, or put `unseen_` before the field's name"
    )


def _is_stray(text: str, prompt: str, reply: str) -> bool:
    """A copy of the prompt is harmless. What looks like a copy of the reply may be what the reply echoes."""
    words = _WORD.findall(text := _PREAMBLE.sub("", text))
    if len(words) < _PROSE_WORDS or text in prompt:
        return False
    prompt = _PREAMBLE.sub("", prompt)
    if not prompt or not all(part in text for part in nlargest(_PARAGRAPHS, prompt.split("\n\n"), key=len)):
        return True
    known = f"{prompt}\n{reply}" if _is_turn(reply, text, prompt) else prompt
    return (Counter(words) - Counter(_WORD.findall(known))).total() >= _PROSE_WORDS


def _is_turn(reply: str, text: str, prompt: str) -> bool:
    """Whether the text has the reply beside a label, of the text's own, that gives it to the model."""
    before, found, after = text.rpartition(reply) if reply else ("", "", "")
    own = len(_MODEL.findall(f"{before} {after}")) > len(_MODEL.findall(prompt))
    return bool(found and own and _MODEL.search(f"{before[-_NEAR:]} {after[:_NEAR]}"))


def _words(text: str) -> int:
    return len(_WORD.findall(text))


def _text(value: Any) -> str:
    return "\n".join(_strings(value))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _strings(one)
