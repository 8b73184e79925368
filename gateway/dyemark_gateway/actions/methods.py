"""The detection methods by name, wired to a home."""

from collections.abc import Callable, Sequence
from functools import partial

from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.progress import Progress
from dyemark_detectors.anchors import anchor_replies
from dyemark_detectors.methods import ExactMethod
from dyemark_detectors.tokens.lidet import Anchors, Lidet
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_gateway.actions import engines


def _residual(home: Home, progress: Progress) -> ExactMethod:
    return TokenWeights(home.tokenizer, engines.reference(home), progress)


def _counts(home: Home, progress: Progress) -> ExactMethod:
    return TokenWeights(home.tokenizer, None, progress)


EXACT: dict[str, Callable[[Home, Progress], ExactMethod]] = {"residual": _residual, "counts": _counts}


def anchors(home: Home, names: Sequence[str], progress: Progress) -> Anchors:
    """The anchors that are named, or else those of the settings, whose paths start from the home."""
    names = names or [
        str(home.path / name) if (home.path / name).exists() else name for name in home.settings.anchors
    ]
    return partial(anchor_replies, names, database=home.database, progress=progress)


def choose(home: Home, name: str, anchor_names: Sequence[str], progress: Progress) -> ExactMethod | Lidet:
    if name == "lidet":
        return Lidet(home.tokenizer, anchors(home, anchor_names, progress))
    if name not in EXACT:
        raise InputError(f"there is no method {name}; choose {', '.join(EXACT)} or lidet")
    if anchor_names:
        raise InputError(f"{name} takes no anchors; leave out --anchor, or choose --method lidet")
    return EXACT[name](home, progress)
