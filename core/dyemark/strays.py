"""Prose in a transcript's other fields. If the model saw it, an echo of it would count against the model."""

import re
from collections.abc import Iterator
from typing import Any

from dyemark.roles import MODEL_ROLES, REPLIES
from dyemark.rows import Fields

_UNSEEN = re.compile(r"(note|comment|error|reasoning|thinking)s?(_.*)?|raw(_(response|reply|output|body))?")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{3}|(?<!\S)[^\W\d_]++[.,;:!?]?(?!\S)")
"""In scripts without spaces, three characters count as one."""
_PROSE_WORDS = 12
"""Labels, titles and dates are shorter."""
_PREAMBLE = re.compile(
    r"Below is an instruction that describes a task(, paired with an input that provides further context)?\. "
    r"Write a response that appropriately completes the request\."
)
"""Of Alpaca's `text`."""
_MODEL = re.compile(rf"(?<![a-z])({'|'.join((*MODEL_ROLES, *REPLIES))})(?![a-z])|\[/inst]", re.I)
_NEAR = 40


def refuse_stray_prose(others: Fields, prompt: str, reply: str) -> None:
    for name, value in others.items():
        if not _UNSEEN.fullmatch(name) and _is_stray("\n".join(_strings(value)), prompt, reply):
            raise ValueError(
                f"{name[:40]}: did the model see this text before it replied? If not, put `note_` before "
                "the field's name; if so, rename it to `context`"
            )


def _is_stray(text: str, prompt: str, reply: str) -> bool:
    """A copy of the prompt is harmless. What looks like a copy of the reply may be what the reply echoes."""
    text, prompt = _PREAMBLE.sub("", text), _PREAMBLE.sub("", prompt)
    if _words(text) < _PROSE_WORDS or text in prompt:
        return False
    parts = prompt.split("\n\n")
    if not prompt or not all(part in text for part in parts):
        return True
    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(part, " ", 1)
    return _words(text) - _is_turn(reply, text) * _words(reply) >= _PROSE_WORDS


def _is_turn(reply: str, text: str) -> bool:
    """Whether the text has the reply beside a label that gives it to the model."""
    before, found, after = text.rpartition(reply) if reply else ("", "", "")
    return bool(found and _MODEL.search(f"{before[-_NEAR:]} {after[:_NEAR]}"))


def _words(text: str) -> int:
    return len(_WORD.findall(text))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _strings(one)
