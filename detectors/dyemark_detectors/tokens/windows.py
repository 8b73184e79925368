"""From a transcript to short runs of our tokens, each of which a reference can read at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import PIECE_CHARACTERS, Transcript, tidy

WINDOW = 512
OVERLAP = 32

CONTEXT, PROMPT, REPLY = range(3)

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


def windows(transcript: Transcript, tokenizer: Tokenizer, frame: Frame) -> Iterator[Window]:
    """`frame` holds the tokens around a prompt. An exchange with an empty reply is skipped."""
    special = np.array(tokenizer.special_ids, np.int64)
    for exchange in transcript:
        if not exchange.reply.strip():
            continue
        prompt: list[int] = []
        for piece in encode(tokenizer, exchange.prompt):
            if prompt:
                yield from cut(prompt, [], frame, special)
            prompt = piece
        for piece in encode(tokenizer, exchange.reply):
            yield from cut(prompt, piece, frame, special)
            prompt = []


def cut(prompt: list[int], reply: list[int], frame: Frame, special: NDArray[np.int64]) -> Iterator[Window]:
    """One exchange as windows. Each token counts in one of them, and special tokens in none."""
    parts = [frame[0] or [0], prompt, frame[1], reply]
    tokens = np.concatenate([np.array(part, np.int64) for part in parts])
    roles = np.repeat([CONTEXT, PROMPT, CONTEXT, REPLY], [len(part) for part in parts])
    roles[np.isin(tokens, special)] = CONTEXT
    follows = roles == np.roll(roles, 1)
    start = 1
    while start < len(tokens):
        # A model needs its sequence's first token, whatever comes after it.
        lead = np.r_[0, max(1, start - OVERLAP) : start]
        at = np.r_[lead, start : min(start + WINDOW - len(lead), len(tokens))]
        counted = roles[at]
        counted[: len(lead)] = CONTEXT
        yield Window(tokens[at], counted, follows[at])
        start = int(at[-1]) + 1
