"""Sealing manuscripts: propose twins, and once their author has approved them, draw and write the copy."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dyemark.errors import InputError
from dyemark.files import new_file
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.rows import Layout
from dyemark.seals import Seal
from dyemark.store import writing
from dyemark.store.seals import add_seal, count_seals, list_seals

if TYPE_CHECKING:
    from dyemark_detectors.works.manuscripts import Manuscript
    from dyemark_detectors.works.withholding import SealedPlaces


class Sealing(Record):
    name: str
    state: Literal["proposed", "sealed", "written again"]
    pairs: int
    canaries: int
    file: str
    """The proposals to approve, or the copy to publish."""
    seal: str | None = None
    commitment: str | None = None


def list_all(home: Home) -> list[Seal]:
    home.require_secret()
    with home.database.connect() as connection:
        return list_seals(connection)


def places(home: Home, seals: list[Seal] | None = None) -> SealedPlaces:
    from dyemark_detectors.works.withholding import SealedPlaces

    return SealedPlaces(
        {seal.id: seal.twins(home.secret) for seal in (list_all(home) if seals is None else seals)}
    )


class Sealer:
    def __init__(self, home: Home) -> None:
        self._home, self._seals = home, list_all(home)
        self._places = places(home, self._seals)

    def _open(self, path: Path) -> tuple[Manuscript, Path, Seal | None]:
        """With the file of its proposals, and its seal if this very text has one."""
        from dyemark_detectors.works.manuscripts import Manuscript

        manuscript = Manuscript(path)
        named = self._places.seal_of(manuscript.text, manuscript.digest)
        seal = next((seal for seal in self._seals if seal.id == named), None)
        if seal and seal.twins(self._home.secret).manuscript != manuscript.digest:
            raise InputError(
                f"{path}: the work of {seal.id}, and a work is never sealed twice; edit its sealed copy"
            )
        return manuscript, self._home.twins_folder / f"{path.stem[:40]}-{manuscript.digest[:12]}.jsonl", seal

    def propose(self, path: Path, name: str, canaries: int) -> Sealing:
        """Proposals that exist are kept, with their author's changes."""
        from dyemark_detectors.works import sealing
        from dyemark_detectors.works.proposals import Proposal

        manuscript, file, seal = self._open(path)
        if seal:
            raise InputError(f"{path}: sealed already, as {seal.id}; to write its copy again, give --approve")
        if not file.exists():
            proposals = sealing.propose(manuscript, canaries, self._places)
            lines = (
                json.dumps(one.model_dump(exclude_none=True), ensure_ascii=False) + "\n" for one in proposals
            )
            with new_file(file, private=True) as out:
                out.write(("".join(lines) or "\n").encode())
        elif canaries:
            raise InputError(f"{file} exists, and may hold the author's changes; delete it to propose anew")
        rows = list(Layout(Proposal).read(file))
        count = sum(row.canary is not None for row in rows)
        return Sealing(name=name, state="proposed", pairs=len(rows), canaries=count, file=str(file))

    def approve(self, path: Path, name: str, folder: Path) -> Sealing:
        """The seal is stored before anything shows what its key drew."""
        from dyemark_detectors.works import sealed, sealing
        from dyemark_detectors.works.proposals import Proposal

        home, (manuscript, file, seal), copy = self._home, self._open(path), folder / name
        if fresh := seal is None:
            if not file.exists():
                raise InputError(
                    f"{path}: no twins were proposed for this text; run `works seal` without --approve"
                )
            if copy.exists():
                raise InputError(
                    f"{copy} exists, and sealing never overwrites; name another folder with --out"
                )
            twins = sealing.approve(manuscript, Layout(Proposal).read(file), self._places, str(file))
            seal = Seal.freeze(home.secret, name, twins)
            with writing(home.database).begin() as connection:
                if count_seals(connection) != len(self._seals):
                    raise InputError(f"{path}: another command sealed a work meanwhile; try again")
                add_seal(connection, seal)
            self._seals.append(seal)
            self._places.add(seal.id, twins)
        assert seal
        bits = sealed.draw(home.secret.key(seal.spec), seal.pairs)
        content = sealing.copy_to_publish(manuscript, twins := seal.twins(home.secret), bits)
        if not (copy.is_file() and copy.read_bytes() == content):
            with new_file(copy) as out:
                out.write(content)
        file.unlink(missing_ok=True)
        state = "sealed" if fresh else "written again"
        return Sealing(
            name=name,
            state=state,
            pairs=seal.pairs,
            canaries=sum(pair.canary is not None for pair in twins.pairs),
            file=str(copy),
            seal=seal.id,
            commitment=seal.commitment,
        )
