"""Findings from files: `check` and `audit`."""

import logging
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dyemark.dialogues import names_both_sides
from dyemark.errors import InputError, TooOften
from dyemark.files import open_text
from dyemark.findings import Evidence, Finding
from dyemark.home import Home
from dyemark.keyring import StoredKey
from dyemark.keys import Key
from dyemark.progress import Progress, silent
from dyemark.rows import holds_rows, is_table
from dyemark.store.checks import admit_check
from dyemark.store.findings import add_finding
from dyemark.transcripts import EXCHANGES, Exchange, GivenText, TextFile, TranscriptFile, digest
from dyemark_detectors.attribution import attribute
from dyemark_detectors.scoring import ONE_OFF_THRESHOLD, examine
from dyemark_detectors.weighing import Weigher
from dyemark_gateway.actions import keys, methods, suspects

MAX_GIVEN_CHARACTERS = 1_000_000
MAX_DECOYS = 1_000_000

_OPENS_JSON = re.compile(r'[\s\ufeff]*+(```\w*)?[\s\[]*+\{\s*"')

log = logging.getLogger(__name__)


def check(
    home: Home,
    text: Path | GivenText,
    name: str | None = None,
    key_ids: Sequence[str] = (),
    progress: Progress = silent,
) -> Finding:
    """Did this text come from our model? Without `key_ids`, an exact method tries customers' keys too."""
    methods.require_known(name, methods.FOR_CHECK)
    if _is_transcript(text):
        place = text if isinstance(text, Path) else "text"
        raise InputError(
            f"{place}: a transcript, whose prompts must not be scored; use `dyemark audit`, "
            "or give only the reply's text"
        )
    given = TextFile(text) if isinstance(text, Path) else text
    deque(given, maxlen=0)  # A fault on the last line shows before the slow work starts.
    owners, tried = keys.of_customers(home), home.house_keys(key_ids)
    if not key_ids and name in (None, *methods.EXACT):
        tried += owners
    method, tried = methods.choose(home, name, tried, bool(key_ids), (), progress)
    if not isinstance(method, Weigher):
        return add_finding(home.database, method.judge(given, tried, 0, origin="check"))
    customers = {key: owners[key] for key in tried if key in owners}
    stored = {key.id: key for key in home.stored_keys(derivable=False)}
    house = _layerings([key for key in tried if key not in customers], stored)
    return add_finding(home.database, attribute(method, given, house, customers, ONE_OFF_THRESHOLD))


def admit(home: Home, what: str, characters: int = 0) -> None:
    """Scores of many chosen texts would give the green list away, so they are few, and logged."""
    if not admit_check(home.database, what, characters, most := home.settings.control.checks_per_hour):
        log.warning("dyemark: refused as one too many: %s", what)
        raise TooOften(
            f"there have been {most} checks in the last hour; wait, or raise control.checks_per_hour"
        )
    log.warning("dyemark: %s", what)


def admit_probe(home: Home, caller: str, name: str) -> None:
    """Whoever added a suspect from afar may be writing its replies."""
    if suspects.get(home, name).source == "api":
        admit(home, f"{caller} probes {name}")


def check_for(home: Home, caller: str, text: str, name: str | None = None) -> Finding:
    """For the API and agents."""
    methods.require_known(name, methods.EXACT)
    if not text.strip() or len(text) > MAX_GIVEN_CHARACTERS:
        raise InputError(f"text: give from 1 to {MAX_GIVEN_CHARACTERS:,} characters")
    admit(home, f"{caller} checks a text", len(text))
    return check(home, GivenText(text), name)


def _layerings(house: Sequence[Key], stored: dict[str, StoredKey]) -> list[tuple[Key, ...]]:
    """Each key alone, and those that were in use together. Pooling all epochs would dilute a lone text."""
    shapes = defaultdict(list)
    for key in sorted(house, key=lambda key: stored[key.spec.id].epoch):
        shapes[key.spec.shape].append(key)
    epochs = sorted({stored[key.spec.id].epoch for key in house})
    # Layers are made and rotated together, unless one was rotated by itself; then the newest are in use.
    together = [tuple(key for key in house if stored[key.spec.id].epoch == epoch) for epoch in epochs]
    newest = tuple(key for key in house if key == shapes[key.spec.shape][-1])
    return list(dict.fromkeys(filter(None, [newest, *together, *((key,) for key in house)])))


def _is_transcript(text: Path | GivenText) -> bool:
    """Even one that `audit` would refuse; but not prose that quotes some JSON."""
    if isinstance(text, GivenText):
        opening = text.text[:MAX_GIVEN_CHARACTERS]
    elif is_table(text):
        with suppress(InputError):
            return next(EXCHANGES.rows_or_errors(text), None) is not None
        return False
    else:
        with open_text(text) as file:
            opening = file.read(MAX_GIVEN_CHARACTERS)
    structured = (isinstance(text, Path) and holds_rows(text)) or _OPENS_JSON.match(opening)
    return bool(structured) and names_both_sides(opening)


def audit(
    home: Home,
    source: Path | Sequence[Exchange],
    name: str | None = None,
    key_ids: Sequence[str] = (),
    decoys: int = 0,
    anchors: Sequence[str] = (),
    progress: Progress = silent,
) -> Finding:
    """Was the model behind these replies trained on ours?"""
    methods.require_known(name, methods.FOR_AUDIT, anchors)
    if decoys and name and name not in (*methods.EXACT, "lidet"):
        raise InputError(f"{name} has no decoys; leave out --decoys")
    if not 0 <= decoys <= MAX_DECOYS:
        raise InputError(f"--decoys: give from 0 to {MAX_DECOYS:,}")
    deque(transcript := TranscriptFile(source) if isinstance(source, Path) else source, maxlen=0)
    method, tried = methods.choose(home, name, home.house_keys(key_ids), bool(key_ids), anchors, progress)
    if isinstance(method, Weigher):
        finding = examine(method, transcript, tried, ONE_OFF_THRESHOLD, decoys, origin="audit")
    else:
        finding = method.judge(transcript, tried, decoys, origin="audit")
    kept = finding.evidence or Evidence(transcript=digest(transcript))
    kept = kept.model_copy(update={"file": str(source.absolute()) if isinstance(source, Path) else None})
    return add_finding(home.database, finding.model_copy(update={"evidence": kept}))
