"""Pools of prompts."""

from collections.abc import Sequence
from pathlib import Path

from dyemark.home import Home
from dyemark.progress import Progress, silent
from dyemark_detectors.prompts.pools import Pool, Prompt
from dyemark_detectors.prompts.ranking import keyless_priority
from dyemark_detectors.windows import text_tokens
from dyemark_gateway.actions import methods


def rank(home: Home, path: Path, anchors: Sequence[str] = (), progress: Progress = silent) -> list[Prompt]:
    """The pool's prompts with their priorities, highest first. No key is read."""
    prompts = Pool.read(path).prompts
    replies = methods.anchors(home, anchors, progress)([row.prompt for row in prompts])
    priorities = keyless_priority([[text_tokens(home.tokenizer, reply) for reply in row] for row in replies])
    ranked = [
        row.model_copy(update={"priority": round(float(v), 4)})
        for row, v in zip(prompts, priorities, strict=True)
    ]
    return sorted(ranked, key=lambda row: -row.priority)
