"""A finding's report and its evidence bundle."""

from pathlib import Path
from typing import BinaryIO

from dyemark.bundles import TooLarge, write_bundle
from dyemark.errors import InputError, NotFound
from dyemark.files import new_file
from dyemark.home import Home
from dyemark.marks import Record
from dyemark.store.findings import list_standings
from dyemark_detectors.reports.page import render
from dyemark_gateway.actions.cases import Dossier


class Written(Record):
    finding: str
    report: str
    bundle: str | None
    no_bundle: str | None
    """Why there is none."""


def page(home: Home, id: str) -> str:
    return render(Dossier(home, id).sheet())


def bundle(home: Home, id: str, out: BinaryIO) -> None:
    if cause := (dossier := Dossier(home, id)).no_bundle:
        raise InputError(f"finding {id} has no bundle: {cause}")
    write_bundle(out, dossier.files(), home.secret)


def write(home: Home, id: str, folder: Path | None = None, transcript: Path | None = None) -> Written:
    """In place of this finding's earlier ones: a later report lists later amendments."""
    dossier, folder = Dossier(home, id, transcript), (folder or home.reports_folder).absolute()
    report, archive = folder / f"{id}.html", folder / f"{id}.zip"
    try:
        if not dossier.no_bundle:
            with new_file(archive, replace=True) as file:
                write_bundle(file, dossier.files(), home.secret)
    except TooLarge as cause:
        dossier.no_bundle = str(cause)
    with new_file(report, replace=True) as file:
        file.write(render(dossier.sheet()).encode())
    made = None if dossier.no_bundle else str(archive)
    return Written(finding=id, report=str(report), bundle=made, no_bundle=dossier.no_bundle)


def behind_alert(home: Home, suspect: str, method: str | None = None) -> str:
    """The finding that raised its alert, or else its latest with a verdict."""
    standings = [
        one for one in list_standings(home.database, suspect=suspect) if method in (None, one.latest.method)
    ]
    if not standings:
        raise NotFound(f"{suspect} has no such finding yet; see `dyemark findings`")
    one = max(standings, key=lambda s: (bool(s.alerting), s.latest.calibrated, s.latest.created_at))
    return one.alerting or (one.decided or one.latest).id
