"""Prose in a transcript's other fields. If the model saw it, an echo of it would count against the model."""

import re
from collections.abc import Iterator
from typing import Any

from dyemark.rows import Fields

_UNSEEN = re.compile(r"(note|comment|error|reasoning|thinking)s?(_.*)?|raw(_(response|reply|output|body))?")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{3}|(?<!\S)[^\W\d_]++[.,;:!?]?(?!\S)")
"""In scripts without spaces, three characters count as one."""
_PROSE_WORDS = 12
"""Labels, titles and dates are shorter."""
_TEMPLATE_WORDS = 40
"""Alpaca's `text` puts about 30 around the prompt."""


def refuse_stray_prose(others: Fields, prompt: str, reply: str) -> None:
    for name, value in others.items():
        if not _UNSEEN.fullmatch(name) and _is_stray("\n".join(_strings(value)), prompt, reply):
            raise ValueError(
                f"{name[:40]}: did the model see this text before it replied? If not, put `note_` before "
                "the field's name; if so, rename it to `context`"
            )


def _is_stray(text: str, prompt: str, reply: str) -> bool:
    """A copy of the prompt is harmless. A copy of the reply alone may be what the reply echoes."""
    if (words := _words(text)) < _PROSE_WORDS or text in prompt:
        return False
    if not prompt or not all(part in text for part in prompt.split("\n\n")):
        return True
    return words - _words(prompt) - (reply in text) * _words(reply) > _TEMPLATE_WORDS


def _words(text: str) -> int:
    return len(_WORD.findall(text))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _strings(one)
