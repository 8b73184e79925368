"""Who said what in a row, in our fields and in those of OpenAI, ShareGPT and Alpaca."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from dyemark.rows import Fields, plainly_named

Speaker = Literal["user", "model", "other"]
Turn = tuple[Speaker, Any]

_PROMPTS = "prompt", "instruction", "question", "query"
_REPLIES = "reply", "response", "output", "completion", "answer"
_CONVERSATIONS = "messages", "conversations", "conversation"
_SPEAKERS: dict[str, Speaker] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "model"),
    **dict.fromkeys(("system", "developer", "tool", "function", "function_call", "observation"), "other"),
}


def as_exchange(row: Fields) -> Fields:
    """The reply is all that the model wrote, and the prompt all that it was shown, which is never scored."""
    turns, given = list(_turns(row)), _one_of(row, _REPLIES)
    fields = {"prompt": _joined([text for who, text in turns if given or who != "model"])} if turns else {}
    if given:
        return fields | {"reply": _text(row[given])}
    if row.keys() & {*_CONVERSATIONS}:
        return fields | {"reply": _joined([text for who, text in turns if who == "model"])}
    return fields


def as_prompt(row: Fields) -> Fields:
    """The first thing that a user asked."""
    turns = list(_turns(row))
    return row | {"prompt": next((text for who, text in turns if who == "user"), "")} if turns else row


def as_task(row: Fields) -> Fields:
    """A prompt, with its first reply as the answer."""
    if "answer" not in row:
        replies = (text for who, text in _turns(row) if who == "model")
        row = row | {"answer": _text(row[name]) if (name := _one_of(row, _REPLIES)) else next(replies, "")}
    return as_prompt(row)


def _one_of(row: Fields, names: Sequence[str]) -> str | None:
    """Our own name, which is the first, settles any doubt."""
    found = [name for name in names if name in row]
    if len(found) > 1 and found[0] != names[0]:
        raise ValueError(f"either {found[0]} or {found[1]} could be meant; rename one to {names[0]}")
    return found[0] if found else None


def _turns(row: Fields) -> Iterator[Turn]:
    conversation = _one_of(row, _CONVERSATIONS)
    asked = None if conversation else _one_of(row, _PROMPTS) or ("input" if "input" in row else None)
    if (conversation or asked) and isinstance(row.get("system"), str):
        yield "other", row["system"]
    if conversation:
        yield from _messages(row[conversation], conversation)
    elif asked:
        more = [
            row[name] for name in ("input", "context") if name != asked and isinstance(row.get(name), str)
        ]
        yield "user", _joined([_text(row[asked]), *more])


def _messages(messages: Any, name: str) -> Iterator[Turn]:
    try:  # A table holds them as JSON in one cell.
        messages = json.loads(messages or "[]") if isinstance(messages, str) else messages or []
    except (ValueError, RecursionError):
        messages = None
    if not _objects(messages):
        raise ValueError(f'{name}: write a list of {{"role": "user", "content": "…"}}')
    yield "other", ""
    for number, message in enumerate((plainly_named(one.items()) for one in messages), start=1):
        who = _SPEAKERS.get(str(message.get("role", message.get("from"))).strip().lower())
        if who is None:
            raise ValueError(f"{name}: turn {number} has no known role; write user, assistant or system")
        if not message.keys() & {"content", "value", "text", "tool_calls", "function_call"}:
            raise ValueError(f"{name}: turn {number} has no text; give it a `content`")
        yield who, _text(_content(message))


def _objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) for one in value)


def _content(part: Fields) -> Any:
    return next((part[name] for name in ("content", "value", "text") if name in part), None)


def _text(value: Any) -> Any:
    """Of a list of parts, where a picture has none. What is no text is left for the row's shape to refuse."""
    return _joined([_content(part) for part in value]) if _objects(value) else value


def _joined(parts: Sequence[Any]) -> Any:
    if odd := [part for part in parts if isinstance(part, list | dict)]:
        return odd[0]
    return "\n\n".join(str(part) for part in parts if part not in (None, ""))
