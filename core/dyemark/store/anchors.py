"""Anchor models' replies, kept because they are slow to make. Prompts are stored as digests."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Engine, select

from dyemark.store import upsert
from dyemark.store.tables import anchor_replies


def _digest(prompt: str) -> str:
    return hashlib.sha256(prompt.encode()).hexdigest()


def add_anchor_reply(database: Engine, anchor: str, prompt: str, reply: str) -> None:
    statement = upsert(database, anchor_replies).values(
        anchor=anchor, prompt_digest=_digest(prompt), reply=reply
    )
    with database.begin() as connection:
        connection.execute(statement.on_conflict_do_nothing())


def find_anchor_replies(database: Engine, anchor: str, prompts: Iterable[str]) -> dict[str, str]:
    """Prompt → reply, for those that are stored."""
    wanted = {_digest(prompt): prompt for prompt in prompts}
    query = select(anchor_replies.c.prompt_digest, anchor_replies.c.reply).filter_by(anchor=anchor)
    with database.connect() as connection:
        return {wanted[digest]: reply for digest, reply in connection.execute(query) if digest in wanted}
