"""Findings, which are only ever added."""

from sqlalchemy import ColumnElement, Engine, func, insert, select

from dyemark.findings import Finding
from dyemark.store.tables import findings


def add_finding(database: Engine, finding: Finding) -> Finding:
    record = finding.model_dump(mode="json", exclude={"passages": {"__all__": {"excerpt"}}})
    columns = {name: record[name] for name in ("id", "origin", "suspect", "method", "verdict")}
    with database.begin() as connection:
        connection.execute(insert(findings).values(record=record, **columns))
    return finding


def list_findings(database: Engine, suspect: str | None = None) -> list[Finding]:
    """Newest first."""
    return _find(database, *([] if suspect is None else [findings.c.suspect == suspect]))


def latest_findings(database: Engine, conclusive: bool) -> list[Finding]:
    """The newest finding of each suspect and method; if `conclusive`, the newest with a verdict."""
    newest = (
        select(func.max(findings.c.number))
        .where(findings.c.suspect.is_not(None))
        .group_by(findings.c.suspect, findings.c.method)
    )
    if conclusive:
        newest = newest.where(findings.c.verdict != "inconclusive")
    return _find(database, findings.c.number.in_(newest))


def count_findings(database: Engine) -> list[tuple[str, str, str, int]]:
    """Origin, method, verdict, and how many."""
    labels = findings.c.origin, findings.c.method, findings.c.verdict
    query = select(*labels, func.count()).group_by(*labels)
    with database.connect() as connection:
        return [(r[0], r[1], r[2], r[3]) for r in connection.execute(query)]


def _find(database: Engine, *conditions: ColumnElement[bool]) -> list[Finding]:
    query = select(findings.c.record).where(*conditions).order_by(findings.c.number.desc())
    with database.connect() as connection:
        return [Finding(**record) for record in connection.scalars(query)]
