"""Who said what in a row, in our fields and in those of OpenAI, ShareGPT and Alpaca."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from dyemark.roles import MODEL_ROLES, REPLIES
from dyemark.rows import DECODER, Fields, plainly_named
from dyemark.strays import refuse_stray_prose

Speaker = Literal["user", "model", "other", "unread"]
Turn = tuple[Speaker, Any]
"""What is unread is a field of a message, a part or a response: its name and its value."""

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
_CONTENTS = "content", "value", "text"
_FETCHED = re.compile("result|document|_output")
"""The types of parts in a model's turn that a tool wrote."""
_ROLE = re.compile(rf"""["'](role|from)["']\s*:\s*["']({"|".join(_SPEAKERS)})["']""", re.I)
_OPENS_OBJECT = re.compile(r"\s*+\[?\s*+\{")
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
        turns = [*_as_history(turns), *_answer(row[given], given)]
    fields = {"prompt": _joined([text for who, text in turns if who in ("user", "other")])}
    if given or conversation:
        fields["reply"] = _joined([text for who, text in turns if who == "model"])
        turns += _unread(row, given, conversation, *filter(_is_shown, row))
        unread = (field for who, field in turns if who == "unread")
        refuse_stray_prose(unread, str(fields["prompt"]), str(fields["reply"]))
    return fields


def as_prompt(row: Fields) -> Fields:
    """The first thing that a user asked."""
    if (name := _one_of(row, _PROMPTS)) and _is_column(row[name]):
        raise ValueError(f'{name}: a whole column; save a row for each, as pandas does with orient="records"')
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


def _is_column(value: Any) -> bool:
    if isinstance(value, dict):
        return len(value) > 1 and all(str(name).isdecimal() for name in value)
    return isinstance(value, list) and len(value) > 1 and all(isinstance(one, str) for one in value)


def _unread(fields: Fields, *read: str | None) -> list[Turn]:
    known = {*read}
    return [("unread", (name, one)) for name, one in fields.items() if name not in known]


def _as_history(turns: Iterable[Turn]) -> list[Turn]:
    return [("other" if who == "model" else who, text) for who, text in turns]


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
    if asked and _has_roles(row[asked]):
        yield from _as_history(_messages(row[asked], asked))
        yield from (("other", _shown(row[name])) for name in question if name in row and name != asked)
    elif asked:
        parts = [_shown(row[name]) for name in question if name in row]
        if ("user", text := _joined(parts)) not in said:
            yield "user", text
    yield from said


def _answer(value: Any, name: str) -> Iterator[Turn]:
    """Text, or messages, or a whole response of OpenAI's."""
    if isinstance(value, str) and _OPENS_OBJECT.match(value) and _ROLE.search(value):
        value = _decoded(value, name)
    if isinstance(value, dict) and _objects(value.get("choices")):
        yield from _unread(plainly_named(value.items()), "choices")
        value = value["choices"][:1]
        if value and "message" in value[0]:
            yield from _unread(plainly_named(value[0].items()), "message")
            value = value[0]["message"]
    if _has_roles(value := [value] if isinstance(value, dict) else value):
        yield from _messages(value, name)
    elif _objects(value) and value and not _any_has(value, "type", "text"):
        raise ValueError(f"{name}: must be text, or a list of messages")
    else:
        yield from _written(value)


def _written(content: Any) -> Iterator[Turn]:
    """A model's turn. What is no text is left for the row's shape to refuse."""
    if not _objects(content):
        yield "model", content
        return
    texts = []
    for part in (plainly_named(one.items()) for one in content):
        if _FETCHED.search(kind := str(part.get("type"))):
            yield "other", _shown(part)
        elif not kind.endswith("tool_use"):
            texts.append(part.get(read := _content_name(part)))
            yield from _unread(part, read)
    yield "model", _joined(texts)


def _shown(value: Any) -> str:
    """All the text in it, whatever its shape."""
    if isinstance(value, dict):
        fields = plainly_named(value.items())
        if re.search("image|audio", str(fields.get("type"))):
            return ""
        value = [one for name, one in fields.items() if name not in _NO_TEXT]
    return str(_joined([_shown(one) for one in value] if isinstance(value, list) else [value]))


def _decoded(cell: str, name: str) -> Any:
    """A table holds messages as JSON in one cell."""
    try:
        return DECODER.decode(cell)
    except ValueError, RecursionError:
        raise _no_messages(name) from None


def _no_messages(name: str) -> ValueError:
    return ValueError(f'{name}: write a list of {{"role": "user", "content": "…"}}')


def _messages(messages: Any, name: str) -> Iterator[Turn]:
    messages = _decoded(messages or "[]", name) if isinstance(messages, str) else messages or []
    if not _objects(messages):
        raise _no_messages(name)
    yield "other", ""
    for number, message in enumerate((plainly_named(one.items()) for one in messages), start=1):
        who = _SPEAKERS.get(str(message.get("role", message.get("from"))).strip().lower())
        if who is None:
            raise ValueError(f"{name}: turn {number} has no known role; write user, assistant or system")
        if not message.keys() & {*_CONTENTS, "tool_calls", "function_call"}:
            raise ValueError(f"{name}: turn {number} has no text; give it a `content`")
        content = message.get(read := _content_name(message))
        if who == "model" and message.get("weight") == 0:  # OpenAI's sign for a turn that is only context
            who = "other"
        yield from _written(content) if who == "model" else [(who, _shown(content))]
        yield from _unread(message, read, "role", "from")


def _objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) for one in value)


def _any_has(objects: list[Fields], *names: str) -> bool:
    return any(plainly_named(one.items()).keys() & {*names} for one in objects)


def _has_roles(value: Any) -> bool:
    return _objects(value) and _any_has(value, "role", "from")


def _content_name(part: Fields) -> str:
    return next((name for name in _CONTENTS if name in part), "")


def _joined(parts: Sequence[Any]) -> Any:
    if odd := [part for part in parts if isinstance(part, list | dict)]:
        return odd[0]
    return "\n\n".join(str(part) for part in parts if part not in (None, ""))
