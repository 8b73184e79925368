"""Anchors: unmarked models whose replies show what an innocent model writes (LIDet, equation 1)."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Engine

from dyemark.errors import InputError
from dyemark.progress import Progress
from dyemark.rows import holds_rows
from dyemark.store.anchors import add_anchor_reply, find_anchor_replies
from dyemark.transcripts import TranscriptFile, tidy

REPLY_TOKENS = 64
TEMPERATURE = 0.8


def anchor_replies(
    anchors: Sequence[str], prompts: Sequence[str], database: Engine, progress: Progress
) -> list[list[str]]:
    """For each prompt, each anchor's reply. An anchor is a model, or a transcript."""
    columns = [
        _stored(Path(anchor), prompts)
        if holds_rows(Path(anchor))
        else _generated(anchor, prompts, database, progress)
        for anchor in anchors
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def _stored(path: Path, prompts: Sequence[str]) -> list[str]:
    replies = {tidy(exchange.prompt): exchange.reply for exchange in TranscriptFile(path)}
    if missing := sum(tidy(prompt) not in replies for prompt in prompts):
        raise InputError(f"{path}: no reply to {missing} of the prompts; an anchor must answer them all")
    return [replies[tidy(prompt)] for prompt in prompts]


def _generated(anchor: str, prompts: Sequence[str], database: Engine, progress: Progress) -> list[str]:
    replies = find_anchor_replies(database, anchor, prompts)
    if missing := [prompt for prompt in dict.fromkeys(prompts) if prompt not in replies]:
        from dyemark.models.causal import CausalModel
        from dyemark.models.decoding import Sampling, answer

        answers = answer(CausalModel(anchor), missing, Sampling(REPLY_TOKENS, TEMPERATURE), seed=0)
        for done, (prompt, reply) in enumerate(answers, start=1):
            add_anchor_reply(database, anchor, prompt, reply)
            replies[prompt] = reply
            progress(f"Asking anchor {anchor}", done, len(missing))
    return [replies[prompt] for prompt in prompts]
