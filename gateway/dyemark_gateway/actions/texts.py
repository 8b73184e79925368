"""Findings from files: `check` and `audit`."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dyemark.errors import InputError
from dyemark.findings import Finding, Origin
from dyemark.home import Home
from dyemark.progress import Progress, silent
from dyemark.store.findings import add_finding
from dyemark.transcripts import TextFile, Transcript, TranscriptFile
from dyemark_detectors.scoring import ONE_OFF_THRESHOLD, examine
from dyemark_detectors.tokens.lidet import Lidet
from dyemark_gateway.actions import methods


def check(
    home: Home, path: Path, method: str = "residual", key_ids: Sequence[str] = (), progress: Progress = silent
) -> Finding:
    """Did this text come from our model?"""
    if method not in methods.EXACT:
        raise InputError(f"check has no method {method}; choose {' or '.join(methods.EXACT)}")
    if _is_transcript(path):
        raise InputError(f"{path}: a transcript, whose prompts must not be scored; use `dyemark audit`")
    return _find(home, TextFile(path), "check", method, key_ids, 0, (), progress)


def _is_transcript(path: Path) -> bool:
    with suppress(InputError):
        return next(iter(TranscriptFile(path)), None) is not None
    return False


def audit(
    home: Home,
    path: Path,
    method: str = "residual",
    key_ids: Sequence[str] = (),
    decoys: int = 0,
    anchors: Sequence[str] = (),
    progress: Progress = silent,
) -> Finding:
    """Was the model behind these replies trained on ours?"""
    return _find(home, TranscriptFile(path), "audit", method, key_ids, decoys, anchors, progress)


def _find(
    home: Home,
    transcript: Transcript,
    origin: Origin,
    name: str,
    key_ids: Sequence[str],
    decoys: int,
    anchors: Sequence[str],
    progress: Progress,
) -> Finding:
    deque(transcript, maxlen=0)  # A fault on the last line shows before the slow work starts.
    method = methods.choose(home, name, anchors, progress)
    keys = home.house_keys(key_ids)
    if isinstance(method, Lidet):
        return add_finding(home.database, method.judge(transcript, keys[0], decoys, origin=origin))
    return add_finding(
        home.database, examine(method, transcript, keys, ONE_OFF_THRESHOLD, decoys, origin=origin)
    )
