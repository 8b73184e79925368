"""The routes, each a call of the action that the CLI calls."""

import io
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from dyemark.findings import Finding
from dyemark.keyring import StoredKey
from dyemark.marks import Record
from dyemark.rounds import Round, Step
from dyemark.store.findings import StoredFinding, acknowledge, get_finding, list_findings
from dyemark.store.ledger import Entry
from dyemark.store.works import list_works
from dyemark.suspects import Name, Registered, Suspect
from dyemark.transcripts import Text
from dyemark.works import Work
from dyemark_detectors.reports.page import POLICY
from dyemark_gateway.actions import gateways, keys, ledger, probes, reports, rounds, suspects, texts, works
from dyemark_gateway.api.access import Caller, CurrentHome, admin, browser, reader

reading = APIRouter(prefix="/v1", dependencies=[Depends(reader)], tags=["read"])
changing = APIRouter(prefix="/v1", dependencies=[Depends(admin)], tags=["admin"])
pages = APIRouter(prefix="/v1", dependencies=[Depends(browser)], tags=["read"])

Id = Annotated[str, Field(pattern=r"^[\w.-]{1,80}$")]


class Page[Item](BaseModel):
    items: list[Item]
    next_offset: int | None
    """Null on the last page."""


class _Paging:
    def __init__(
        self,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> None:
        self.limit, self.offset = limit, offset

    def ahead[Item](self, items: Sequence[Item]) -> Page[Item]:
        """Of items that start at the offset, and go past the limit if there are more."""
        more = len(items) > self.limit
        return Page(items=list(items[: self.limit]), next_offset=self.offset + self.limit if more else None)

    def of[Item](self, items: Sequence[Item]) -> Page[Item]:
        return self.ahead(items[self.offset :])


Paging = Annotated[_Paging, Depends()]


class Note(Record):
    note: Text = Field("", max_length=2000)


class GivenText(Record):
    text: Text
    method: str | None = None


class NewWork(Record):
    name: Text = Field(min_length=1)
    text: Text
    control: bool = False
    published: bool = True


@reading.get("/suspects")
def list_suspects(home: CurrentHome, page: Paging) -> Page[Registered]:
    return page.of(suspects.list_all(home))


@reading.get("/suspects/{name}")
def get_suspect(home: CurrentHome, name: Name) -> Registered:
    return suspects.get(home, name)


@reading.get("/suspects/{name}/log")
def get_log(home: CurrentHome, name: Name, page: Paging) -> Page[Step]:
    """What the watcher did and why, newest first."""
    return page.ahead(suspects.log(home, name, page.limit + 1, page.offset))


@reading.get("/findings")
def get_findings(home: CurrentHome, page: Paging, suspect: Name | None = None) -> Page[StoredFinding]:
    """Newest first."""
    return page.ahead(list_findings(home.database, suspect, page.limit + 1, page.offset))


@reading.get("/findings/{id}")
def get_one_finding(home: CurrentHome, id: Id) -> StoredFinding:
    return get_finding(home.database, id)


@pages.get("/findings/{id}/report", response_class=HTMLResponse)
def get_report(home: CurrentHome, id: Id) -> Response:
    """A browser asks for a password: give the token, under any name."""
    headers = {"content-security-policy": POLICY, "cache-control": "no-store"}
    return HTMLResponse(reports.page(home, id), headers=headers)


@pages.get("/suspects/{name}/report", response_class=HTMLResponse)
def get_latest_report(home: CurrentHome, name: Name, method: str | None = None) -> Response:
    """Of the finding that raised its alert, or else of its latest verdict. Alerts link here."""
    # In a link, the "+" of a method's name arrives as a space.
    return get_report(home, reports.behind_alert(home, name, method and method.replace(" ", "+")))


@changing.get("/findings/{id}/bundle")
def get_bundle(home: CurrentHome, id: Id) -> Response:
    """It takes the admin token, since it holds the pool of prompts."""
    reports.bundle(home, id, out := io.BytesIO())
    headers = {"content-disposition": f'attachment; filename="{id}.zip"'}
    return Response(out.getvalue(), media_type="application/zip", headers=headers)


@changing.post("/check")
def check(home: CurrentHome, given: GivenText, caller: Caller) -> Finding:
    """At most `control.checks_per_hour`, and each is logged."""
    return texts.check_for(home, caller, given.text, given.method)


@reading.get("/keys")
def list_keys(home: CurrentHome, page: Paging) -> Page[StoredKey]:
    """Public records only."""
    return page.ahead(keys.page(home, page.limit + 1, page.offset))


@reading.get("/ledger")
def get_ledger(
    home: CurrentHome, page: Paging, customer: str | None = None, key: Id | None = None
) -> Page[Entry]:
    return page.ahead(ledger.entries(home, customer, key, page.limit + 1, page.offset))


@reading.get("/works")
def get_works(home: CurrentHome, page: Paging) -> Page[Work]:
    return page.of(list_works(home.database))


@changing.post("/suspects", status_code=201)
def add_suspect(home: CurrentHome, suspect: Suspect) -> Registered:
    """One short call to it must succeed."""
    return suspects.add(home, suspect, "api")


@changing.delete("/suspects/{name}")
def remove_suspect(home: CurrentHome, name: Name) -> Registered:
    return suspects.remove(home, name)


@changing.post("/suspects/{name}/pause")
def pause_suspect(home: CurrentHome, name: Name) -> Registered:
    return suspects.pause(home, name)


@changing.post("/suspects/{name}/resume")
def resume_suspect(home: CurrentHome, name: Name) -> Registered:
    return suspects.pause(home, name, paused=False)


@changing.get("/suspects/{name}/dry-run")
def dry_run(home: CurrentHome, name: Name, method: str | None = None) -> probes.Intent:
    """What `dyemark probe` would send. It takes the admin token, since a pool of prompts may be private."""
    return probes.intend(home, name, home.settings.probing, method)


@changing.post("/suspects/{name}/probe", status_code=202)
def probe(home: CurrentHome, name: Name, caller: Caller) -> Round:
    """The watcher takes a round now, out of the reserve. Its findings name it as their `round`."""
    texts.admit_probe(home, caller, name)
    return rounds.request(home, name)


@changing.post("/findings/{id}/acknowledge")
def acknowledge_finding(home: CurrentHome, id: Id, body: Note | None = None) -> StoredFinding:
    return acknowledge(home.database, id, body.note if body else "")


@changing.post("/works", status_code=201)
def add_work(home: CurrentHome, work: NewWork) -> works.Added:
    return works.add_text(home, work.name, work.text, work.control, work.published)


@changing.delete("/works/{id}")
def remove_work(home: CurrentHome, id: Id) -> Work:
    return works.remove(home, [id])[0]


@changing.post("/doctor")
def doctor(home: CurrentHome) -> gateways.Health:
    """Of the gateway in the settings, or that of `up`."""
    return gateways.doctor(home)
