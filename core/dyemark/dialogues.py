"""Who said what in a row, in our fields and in those of OpenAI, ShareGPT and Alpaca."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from dyemark.roles import MODEL_ROLES, REPLIES
from dyemark.rows import DECODER, Fields, plainly_named
from dyemark.strays import refuse_stray_prose

Speaker = Literal["user", "model", "other"]
Turn = tuple[Speaker, Any]

_PROMPTS = "prompt", "instruction", "question", "query"
_CONVERSATIONS = "messages", "conversations", "conversation"
_SPEAKERS: dict[str, Speaker] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(MODEL_ROLES, "model"),
    **dict.fromkeys(("system", "developer", "tool", "function", "function_call", "observation"), "other"),
}
_BEFORE = re.compile(r"system.*(?<!_id)(?<!_fingerprint)|instructions|history|documents?|passages?|tools")
_AFTER = "input", "inputs", "context", "contexts"
_NO_TEXT = "type", "role", "from", "id", "tool_use_id", "media_type", "cache_control"
_MARKERS = [
    re.compile(rf'"({"|".join(names)})"\s*:', re.I)
    for names in ((*_PROMPTS, *_CONVERSATIONS, "input", "role", "from"), (*REPLIES, "content", "value"))
]


def names_both_sides(text: str) -> bool:
    """Whether JSON in this text, however faulty, seems to hold prompts with their replies."""
    return all(marker.search(text) for marker in _MARKERS)


def as_exchange(row: Fields) -> Fields:
    """The reply is all that the model wrote, and the prompt all that it was shown, which is never scored."""
    turns, given = list(_turns(row)), _one_of(row, REPLIES)
    if not turns:
        return {"reply": row[given]} if given else {}
    conversation = _conversation(row)
    if given and (row[given] or not conversation):
        turns = [*(("other", text) for _, text in turns), *_answer(row[given], given)]
    fields = {"prompt": _joined([text for who, text in turns if who != "model"])}
    if given or conversation:
        fields["reply"] = _joined([text for who, text in turns if who == "model"])
        others = {n: one for n, one in row.items() if n not in (given, conversation) and not _is_shown(n)}
        refuse_stray_prose(others, str(fields["prompt"]), str(fields["reply"]))
    return fields


def as_prompt(row: Fields) -> Fields:
    """The first thing that a user asked."""
    turns = list(_turns(row))
    return row | {"prompt": next((text for who, text in turns if who == "user"), "")} if turns else row


def as_task(row: Fields) -> Fields:
    """A prompt, with its first reply as the answer."""
    if "answer" not in row:
        replies = (text for who, text in _turns(row) if who == "model")
        if name := _one_of(row, REPLIES):
            replies = (text for who, text in _answer(row[name], name) if who == "model")
        row = row | {"answer": next(replies, "")}
    return as_prompt(row | {"expect": str(row.get("expect") or "").strip().lower() or None})


def _one_of(row: Fields, names: Sequence[str]) -> str | None:
    """Our own name, which is the first, settles any doubt."""
    found = [name for name in names if name in row]
    if len(found) > 1 and found[0] != names[0]:
        raise ValueError(f"either {found[0]} or {found[1]} could be meant; rename one to {names[0]}")
    return found[0] if found else None


def _conversation(row: Fields) -> str | None:
    """Beside a prompt, such a field may be empty, or hold an ID."""
    if row.keys() & {*_PROMPTS}:
        row = {
            name: one for name, one in row.items() if name in _CONVERSATIONS and str(one).lstrip()[:1] == "["
        }
    return _one_of(row, _CONVERSATIONS)


def _is_shown(name: str) -> bool:
    return name in (*_PROMPTS, *_AFTER) or bool(_BEFORE.fullmatch(name))


def _turns(row: Fields) -> Iterator[Turn]:
    """Whatever the model may have seen is among them: an echo of it must not count against the model."""
    conversation = _conversation(row)
    if not (asked := _one_of(row, _PROMPTS) or ("input" if "input" in row else None)) and not conversation:
        return
    question = dict.fromkeys((asked, *_AFTER) if asked else ())
    for name, value in row.items():
        if _is_shown(name) and name not in question:
            yield "other", _shown(value)
    said = list(_messages(row[conversation], conversation)) if conversation else []
    if asked:
        parts = [_shown(row[name]) for name in question if name in row]
        if ("user", text := _joined(parts)) not in said:
            yield "user", text
    yield from said


def _answer(value: Any, name: str) -> Iterator[Turn]:
    """Text, or messages, or a whole response of OpenAI's."""
    if isinstance(value, dict):
        value = (
            [one.get("message", one) for one in value["choices"][:1]]
            if _objects(value.get("choices"))
            else [value]
        )
    if _objects(value) and any(plainly_named(one.items()).keys() & {"role", "from"} for one in value):
        yield from _messages(value, name)
    elif (
        _objects(value)
        and value
        and not any(plainly_named(one.items()).keys() & {"type", "text"} for one in value)
    ):
        raise ValueError(f"{name}: must be text, or a list of messages")
    else:
        yield "model", _text(value)


def _shown(value: Any) -> str:
    """All the text in it, whatever its shape."""
    if isinstance(value, dict):
        fields = plainly_named(value.items())
        if re.search("image|audio", str(fields.get("type"))):
            return ""
        value = [one for name, one in fields.items() if name not in _NO_TEXT]
    return str(_joined([_shown(one) for one in value] if isinstance(value, list) else [value]))


def _messages(messages: Any, name: str) -> Iterator[Turn]:
    try:  # A table holds them as JSON in one cell.
        messages = DECODER.decode(messages or "[]") if isinstance(messages, str) else messages or []
    except ValueError, RecursionError:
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
        yield who, (_text if who == "model" else _shown)(_content(message))


def _objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) for one in value)


def _content(part: Fields) -> Any:
    return next((part[name] for name in ("content", "value", "text") if name in part), None)


def _text(value: Any) -> Any:
    """Of a list of parts, where a picture has none. What is no text is left for the row's shape to refuse."""
    return _joined([_content(plainly_named(one.items())) for one in value]) if _objects(value) else value


def _joined(parts: Sequence[Any]) -> Any:
    if odd := [part for part in parts if isinstance(part, list | dict)]:
        return odd[0]
    return "\n\n".join(str(part) for part in parts if part not in (None, ""))
