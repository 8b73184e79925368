"""A pool of prompts, and the planner that orders it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from dyemark.dialogues import as_prompt
from dyemark.errors import InputError
from dyemark.rows import Layout
from dyemark.transcripts import Text

PLANNER_VERSION = 1
SHIPPED = Path(__file__).with_name("pool.jsonl")


class Prompt(BaseModel):
    prompt: Text
    domain: Text = "general"
    priority: float = Field(0.0, allow_inf_nan=False)


PROMPTS = Layout(Prompt, as_prompt)


@dataclass(frozen=True)
class Pool:
    prompts: tuple[Prompt, ...]

    @classmethod
    def read(cls, path: Path = SHIPPED) -> Pool:
        distinct = {row.prompt: row for row in PROMPTS.read(path) if row.prompt.strip()}
        if not distinct:
            raise InputError(f'{path}: holds no prompt; write one a line, as {{"prompt": "…"}}')
        return cls(tuple(distinct.values()))

    @classmethod
    def parse(cls, listing: bytes) -> Pool:
        rows = TypeAdapter(list[tuple[str, str, FiniteFloat]]).validate_json(listing)
        return cls(tuple(Prompt(prompt=text, domain=domain, priority=rank) for text, domain, rank in rows))

    @cached_property
    def listing(self) -> str:
        rows = sorted((row.prompt, row.domain, row.priority) for row in self.prompts)
        return json.dumps(rows, separators=(",", ":"))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.listing.encode()).hexdigest()

    @property
    def domains(self) -> dict[str, str]:
        """By prompt."""
        return {row.prompt: row.domain for row in self.prompts}

    def plan(self, seed: str, domains: Sequence[str] = ()) -> list[str]:
        """The prompts of these domains, or of all, by falling priority. The seed breaks ties."""
        known = sorted({row.domain for row in self.prompts})
        if unknown := [domain for domain in domains if domain not in known]:
            raise InputError(f"the pool has no domain {unknown[0]}; choose among {', '.join(known[:20])}")
        rows = [row for row in self.prompts if not domains or row.domain in domains]
        rows.sort(key=lambda row: (-row.priority, hashlib.sha256(f"{seed}\n{row.prompt}".encode()).digest()))
        return [row.prompt for row in rows]
