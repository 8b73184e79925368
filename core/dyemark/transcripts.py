"""What a model was asked and what it wrote, from a file or from a probe."""

import hashlib
import io
import json
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TextIO

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict

from dyemark.dialogues import as_exchange
from dyemark.files import not_text, open_text
from dyemark.marks import Record
from dyemark.rows import Layout
from dyemark.strays import refuse_prose_around

PIECE_CHARACTERS = 16_000
"""Text is read and tokenized in pieces of about this size, which bounds memory."""


def _encodable(text: object) -> object:
    """A null is empty. Half a surrogate pair, which an API leaves when it cuts an emoji, becomes "?"."""
    if isinstance(text, str):
        return text.encode(errors="replace").decode()
    return "" if text is None else text


Text = Annotated[str, BeforeValidator(_encodable)]


class Exchange(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    prompt: Text
    reply: Text


EXCHANGES = Layout(Exchange, as_exchange, refuse_prose_around)

Transcript = Iterable[Exchange]
"""Can be iterated more than once."""

Outcome = Literal["answered", "empty", "refused", "failed"]


class Reply(Record):
    """One call to a suspect. Anything but `answered` is missing data."""

    prompt: str
    text: Text = ""
    outcome: Outcome
    status: int | None = None
    """The HTTP status of a call that failed."""
    fault: str | None = None
    """Why it failed, in our words."""
    raw: Text
    """The provider's body, or the error."""
    provider_id: Text = ""
    served_model: Text = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    """Like `prompt_tokens`: as billed, or else as estimated."""
    alternatives: dict[Text, float] | None = None
    """The logprobs of the likeliest first tokens, where they were asked for and given."""
    asked_at: AwareDatetime
    answered_at: AwareDatetime

    @property
    def exchange(self) -> Exchange:
        return Exchange(prompt=self.prompt, reply=self.text)


def digest(transcript: Transcript) -> str:
    total = hashlib.sha256()
    for one in transcript:
        total.update(json.dumps([one.prompt, one.reply], separators=(",", ":")).encode() + b"\n")
    return total.hexdigest()


def tidy(text: str) -> str:
    """Undo what saving does to text: byte-order marks, line endings, odd spaces, split accents."""
    lines = (
        text.replace("\ufeff", "").replace("\xa0", " ").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    )
    return unicodedata.normalize("NFC", "\n".join(line.rstrip() for line in lines)).strip()


@dataclass(frozen=True)
class TranscriptFile:
    path: Path

    def __iter__(self) -> Iterator[Exchange]:
        return EXCHANGES.read(self.path)


@dataclass(frozen=True)
class TextFile:
    """Plain text, read as replies to no prompt."""

    path: Path

    def __iter__(self) -> Iterator[Exchange]:
        with open_text(self.path) as file:
            yield from _pieces(file, self.path)


@dataclass(frozen=True)
class GivenText:
    """The same, from a caller."""

    text: str

    def __iter__(self) -> Iterator[Exchange]:
        return _pieces(io.StringIO(self.text, newline=None), Path("text"))


def _pieces(file: TextIO, name: Path) -> Iterator[Exchange]:
    piece = ""
    while line := file.readline(PIECE_CHARACTERS):
        if "\0" in line:
            raise not_text(name)
        piece += line.rstrip() + "\n" if line.endswith("\n") else line
        if len(piece) >= PIECE_CHARACTERS:
            yield Exchange(prompt="", reply=piece)
            piece = ""
    yield Exchange(prompt="", reply=piece)
