"""Registering the company's texts, and controls to compare them with."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel
from sqlalchemy import Connection

from dyemark.errors import InputError, NotFound
from dyemark.home import Home
from dyemark.models.tokenizer import Tokenizer
from dyemark.progress import Progress, silent
from dyemark.store import works as store
from dyemark.store import writing
from dyemark.works import MIN_TOKENS, Work
from dyemark_gateway.actions import seals

if TYPE_CHECKING:
    from dyemark_detectors.works.formats import Document

NAMED = 1000
"""So many refusals and duplicates are named; the rest are counted."""

_AT_ONCE = 16


class Added(BaseModel):
    added: int = 0
    passages: int = 0
    duplicates: int = 0
    refused: int = 0
    causes: list[str] = []
    """One line for each duplicate and each refusal, with its name."""

    def skip(self, kind: Literal["duplicates", "refused"], cause: str) -> None:
        setattr(self, kind, getattr(self, kind) + 1)
        self.causes += [cause] * (len(self.causes) < NAMED)


def files(paths: Sequence[Path]) -> Iterator[tuple[Path, str] | InputError]:
    """Each with its name: in a folder, its path from there. Hidden files and Word's locks are passed over."""
    faults: list[OSError] = []
    for path in paths:
        if not path.is_dir():
            yield path, _printable(path.name)
            continue
        for folder, inner, names in os.walk(path, onerror=faults.append):
            inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
            for name in sorted(name for name in names if not name.startswith((".", "~$"))):
                yield Path(folder, name), _printable(Path(folder, name).relative_to(path).as_posix())
    yield from (
        InputError(f"{one.filename}: {one.strerror}; check the folder's permissions") for one in faults
    )


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in name)[:500]


def add(
    home: Home,
    paths: Sequence[Path],
    control: bool = False,
    published: bool = True,
    progress: Progress = silent,
) -> Added:
    from dyemark_detectors.works.formats import documents

    found = (
        one for file in files(paths) for one in ([file] if isinstance(file, InputError) else documents(*file))
    )
    return _add(home, found, control, published, progress)


def add_text(home: Home, name: str, text: str, control: bool, published: bool) -> Added:
    from dyemark_detectors.works.cleaning import body, unwrap
    from dyemark_detectors.works.formats import Document

    return _add(home, iter([Document(name, body(unwrap(text)))]), control, published)


def _add(
    home: Home,
    found: Iterator[Document | InputError],
    control: bool,
    published: bool,
    progress: Progress = silent,
) -> Added:
    """What is refused does not keep the rest out. If all is refused, that is an error."""
    from dyemark_detectors.works.words import sketch, words

    if control and not published:
        raise InputError("a control is sent to suspects, so it must be published; leave out --unpublished")
    tokenizer, sealed, result = Tokenizer(home.settings.works.base), seals.places(home), Added()
    while some := list(islice(found, _AT_ONCE)):
        ready = []
        for document in some:
            if isinstance(document, InputError):
                result.skip("refused", str(document))
                continue
            name, text = _printable(document.name), document.text
            if (tokens := tokenizer.count(text)) < MIN_TOKENS:
                result.skip(
                    "refused",
                    f"{name}: {tokens} tokens of prose, and a passage takes {MIN_TOKENS}; join short texts",
                )
            elif seal := sealed.seal_of(text):
                result.skip("duplicates", f"{name}: the work of {seal}, which only the sealed test may probe")
            else:
                said = words(text)
                digest = hashlib.sha256(" ".join(said).encode()).hexdigest()[:16]
                role = "control" if control else "protected"
                work = Work(id=digest, name=name, role=role, published=published, tokens=tokens)
                ready.append((work, text, sketch(said)))
        with writing(home.database).begin() as connection:
            for work, text, hashes in ready:
                if duplicate := _duplicate(connection, work, hashes):
                    result.skip("duplicates", f"{work.name}: {duplicate}")
                else:
                    store.add_work(connection, work, text, hashes)
                    result.added += 1
                    result.passages += work.tokens // home.settings.works.passage_tokens
        if result.added:
            progress("Adding works", result.added, None)
    if not (result.added or result.duplicates):
        more = f" (and {result.refused - 1:,} more refused)" * (result.refused > 1)
        raise InputError("".join(result.causes[:1]) + more or "there is no file in that folder; name another")
    return result


def _duplicate(connection: Connection, work: Work, sketch: Sequence[int]) -> str | None:
    """Of the work that most of this one is in already. A book is no duplicate of one of its chapters."""
    if same := store.get_work(connection, work.id):
        if same.published and not work.published:
            store.withdraw_work(connection, work.id)
            return f"the same as {same.name}, which now counts as unpublished"
        return f"a duplicate of {same.name}" + f", a {same.role} work; remove that first" * (
            same.role != work.role
        )
    owners = store.owners(connection, sketch)
    # An unpublished one goes in regardless, so that its text is withheld.
    return (
        f"a duplicate of {owners.most_common(1)[0][0]}"
        if work.published and 2 * owners.total() > len(sketch)
        else None
    )


def seal(
    home: Home, paths: Sequence[Path], canaries: int, out: Path | None
) -> tuple[list[seals.Sealing], list[str]]:
    """Propose twins; or with a folder for the copies, approve them. Also gives the causes of refusals."""
    if out and canaries:
        raise InputError("canaries must be proposed and read first; leave out --approve")
    sealer, done, refused = seals.Sealer(home), [], []
    for file in list(files(paths)):
        try:
            if isinstance(file, InputError):
                raise file
            done.append(sealer.approve(*file, out) if out else sealer.propose(*file, canaries))
        except InputError as error:
            refused.append(str(error))
    if not done:
        raise InputError(refused[0] if refused else "there is no file in that folder; name another")
    return done, refused


def remove(home: Home, names: Sequence[str]) -> list[Work]:
    """A sealed work leaves the list. Its twins stay, and are still tested."""
    known = {work.id: work for work in store.list_works(home.database)}
    store.remove_works(home.database, ids := _named([(one.id, one.name) for one in known.values()], names))
    return [known[one] for one in ids]


def publish(home: Home, names: Sequence[str]) -> list[str]:
    """From now on, probes may send parts of these works."""
    known = {(one.id, one.name) for one in store.list_works(home.database)}
    known |= {(seal.id, seal.name) for seal in seals.list_all(home)}
    store.publish_works(home.database, ids := _named(known, names))
    return ids


def _named(known: Collection[tuple[str, str]], names: Sequence[str]) -> list[str]:
    """The IDs of works that are each given by ID or by name."""
    found = []
    for name in names:
        if not (ids := sorted(one[0] for one in known if name in one)):
            raise NotFound(f"there is no work {name}; see `dyemark works list`")
        if len(ids) > 1:
            raise InputError(f"several works are named {name}; give one of the IDs {', '.join(ids[:10])}")
        found += ids
    return list(dict.fromkeys(found))
