"""How long work reports to whoever is waiting for it."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a stage's name, the amount done, and the total where it is known."""


def silent(stage: str, done: int, total: int | None) -> None:
    """Report to nobody."""


def labelled(progress: Progress, label: str) -> Progress:
    return lambda stage, done, total: progress(f"{label}: {stage}", done, total)
