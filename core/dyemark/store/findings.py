"""Findings, which are only ever added, and acknowledged."""

from sqlalchemy import Connection, Engine, select, update

from dyemark.errors import InputError, NotFound
from dyemark.findings import Evidence, Finding
from dyemark.standings import Acknowledgement, Standing
from dyemark.store import upsert, writing
from dyemark.store.tables import evidence, finding_counts, findings, standings


class StoredFinding(Finding):
    acknowledgement: Acknowledgement | None = None


def add_finding(database: Engine, finding: Finding) -> Finding:
    """One with the same ID is kept, and returned instead."""
    record = finding.model_dump(mode="json", exclude={"passages": {"__all__": {"excerpt"}}})
    with writing(database).begin() as connection:
        if stored := connection.scalar(select(findings.c.record).filter_by(id=finding.id)):
            return Finding(**stored)
        connection.execute(findings.insert().values(id=finding.id, suspect=finding.suspect, record=record))
        if finding.evidence:
            kept = finding.evidence.model_dump(mode="json")
            connection.execute(evidence.insert().values(finding=finding.id, record=kept))
        finding = finding.model_copy(update={"evidence": None})
        labels = finding.model_dump(include={"origin", "method", "verdict"})
        first, more = (
            upsert(connection, finding_counts).values(count=1, **labels),
            finding_counts.c["count"] + 1,
        )
        connection.execute(
            first.on_conflict_do_update(index_elements=finding_counts.primary_key, set_={"count": more})
        )
        if finding.suspect and finding.origin == "probe":
            _set_standing(connection, Standing.after(_standing(connection, finding), finding))
    return finding


def _standing(connection: Connection, like: Finding) -> Standing | None:
    record = connection.scalar(select(standings.c.record).filter_by(suspect=like.suspect, method=like.method))
    return Standing(**record) if record else None


def _set_standing(connection: Connection, standing: Standing) -> None:
    record = {"record": standing.model_dump(mode="json")}
    row = upsert(connection, standings).values(
        suspect=standing.latest.suspect, method=standing.latest.method, **record
    )
    connection.execute(row.on_conflict_do_update(index_elements=standings.primary_key, set_=record))


def _find(
    connection: Connection, limit: int | None = None, offset: int = 0, **wanted: str
) -> list[StoredFinding]:
    query = (
        select(findings).filter_by(**wanted).order_by(findings.c.number.desc()).limit(limit).offset(offset)
    )
    return [
        StoredFinding(**row.record, acknowledgement=row.acknowledgement) for row in connection.execute(query)
    ]


def list_findings(
    database: Engine, suspect: str | None = None, limit: int | None = None, offset: int = 0
) -> list[StoredFinding]:
    """Newest first."""
    with database.connect() as connection:
        return _find(connection, limit, offset, **({} if suspect is None else {"suspect": suspect}))


def get_finding(database: Engine, id: str) -> StoredFinding:
    with database.connect() as connection:
        if not (found := _find(connection, id=id)):
            raise NotFound(f"there is no finding {id}; see `dyemark findings`")
    return found[0]


def get_evidence(database: Engine, id: str) -> Evidence:
    with database.connect() as connection:
        return Evidence(**connection.scalar(select(evidence.c.record).filter_by(finding=id)) or {})


def acknowledge(database: Engine, id: str, note: str) -> StoredFinding:
    """End the alert that this detection, or an earlier one of its suspect and method, has raised."""
    finding, noted = get_finding(database, id), Acknowledgement(note=note).model_dump(mode="json")
    if finding.verdict != "detected":
        raise InputError(f"finding {id} is {finding.verdict}, so raised no alert; name a detection")
    with writing(database).begin() as connection:
        unread = update(findings).filter_by(id=id).where(findings.c.acknowledgement.is_(None))
        connection.execute(unread.values(acknowledgement=noted))
        standing = _standing(connection, finding)
        if (
            standing
            and standing.alerting
            and _find(connection, id=standing.alerting)[0].created_at <= finding.created_at
        ):
            _set_standing(connection, standing.acknowledged(finding.key))
    return get_finding(database, id)


def rearm(connection: Connection, suspect: str) -> None:
    """Behind this name is another model now, whose detection would be news."""
    for record in connection.scalars(select(standings.c.record).filter_by(suspect=suspect)).all():
        _set_standing(connection, Standing(**record | {"acknowledged_key": None}))


def list_standings(database: Engine, **wanted: str) -> list[Standing]:
    with database.connect() as connection:
        return [
            Standing(**record)
            for record in connection.scalars(select(standings.c.record).filter_by(**wanted))
        ]


def count_findings(database: Engine) -> list[tuple[str, str, str, int]]:
    """Origin, method, verdict, and how many."""
    with database.connect() as connection:
        rows = connection.execute(
            select(*(finding_counts.c[n] for n in ("origin", "method", "verdict", "count")))
        )
        return [(r[0], r[1], r[2], r[3]) for r in rows]
