"""From a transcript to short runs of our tokens, each of which a reference can read at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import PIECE_CHARACTERS, Transcript, tidy

WINDOW = 512
OVERLAP = 32
ECHO = 4
"""A run of so many tokens that is also in the prompt is the prompt's text, which may be marked.
It adds to the amount of text, and is not scored."""

CONTEXT, PROMPT, REPLY, ECHOED = range(4)

Frame = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Window:
    tokens: NDArray[np.int64]
    roles: NDArray[np.int64]
    """What each token counts as. The first is always `CONTEXT`."""
    follows: NDArray[np.bool_]
    """Whether the token before it is text of the same prompt or reply, and so is its cell's context."""


def encode(tokenizer: Tokenizer, text: str) -> Iterator[list[int]]:
    """The tokens of the tidied text, in pieces that are cut before a space where there is one."""
    text, start = tidy(text), 0
    while start < len(text):
        end = start + PIECE_CHARACTERS
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        yield tokenizer.encode(text[start:end])
        start = end


def text_tokens(tokenizer: Tokenizer, text: str) -> list[int]:
    """All the tokens of a text that would be scored."""
    special = set(tokenizer.special_ids)
    return [token for piece in encode(tokenizer, text) for token in piece if token not in special]


def count_tokens(tokenizer: Tokenizer, text: str) -> int:
    return len(text_tokens(tokenizer, text))


def windows(transcript: Transcript, tokenizer: Tokenizer, frame: Frame) -> Iterator[Window]:
    """`frame` holds the tokens around a prompt. One with no reply is weighed too: the model saw it."""
    special = np.array(tokenizer.special_ids, np.int64)
    for exchange in transcript:
        prompt: list[int] = []
        runs = [_runs([])]
        for piece in encode(tokenizer, exchange.prompt):
            runs.append(_runs(piece))
            if prompt:
                yield from cut(prompt, [], frame, special)
            prompt = piece
        shown = np.sort(np.concatenate(runs))
        for piece in encode(tokenizer, exchange.reply):
            own = _runs(piece)
            starts = np.flatnonzero(shown.searchsorted(own) < shown.searchsorted(own, "right"))
            yield from cut(prompt, piece, frame, special, (starts[:, None] + np.arange(ECHO)).ravel())
            prompt = []
        if prompt:
            yield from cut(prompt, [], frame, special)


def _runs(tokens: list[int]) -> NDArray[np.int64]:
    """A hash of the `ECHO` tokens from each place on."""
    array, count = np.array(tokens, np.int64), max(0, len(tokens) + 1 - ECHO)
    hashes = np.zeros(count, np.int64)
    for offset in range(ECHO):
        hashes = hashes * 1_000_003 + array[offset : offset + count]
    return hashes


def cut(
    prompt: list[int],
    reply: list[int],
    frame: Frame,
    special: NDArray[np.int64],
    echoed: NDArray[np.int64] | None = None,
) -> Iterator[Window]:
    """One exchange as windows. Each token counts in one of them, and special tokens in none."""
    parts = [frame[0] or [0], prompt, frame[1], reply]
    tokens = np.concatenate([np.array(part, np.int64) for part in parts])
    roles = np.repeat([CONTEXT, PROMPT, CONTEXT, REPLY], [len(part) for part in parts])
    roles[np.isin(tokens, special)] = CONTEXT
    follows = roles == np.roll(roles, 1)
    if echoed is not None:
        at = len(tokens) - len(reply) + echoed
        roles[at[roles[at] == REPLY]] = ECHOED
    start = 1
    while start < len(tokens):
        # A model needs its sequence's first token, whatever comes after it.
        lead = np.r_[0, max(1, start - OVERLAP) : start]
        at = np.r_[lead, start : min(start + WINDOW - len(lead), len(tokens))]
        counted = roles[at]
        counted[: len(lead)] = CONTEXT
        yield Window(tokens[at], counted, follows[at])
        start = int(at[-1]) + 1
