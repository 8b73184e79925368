"""Commands that read and acknowledge findings."""

from typing import Annotated

import typer

from dyemark.printing import chance, table
from dyemark_gateway.cli.output import Json, minute, open_home, show
from dyemark_gateway.cli.spreadsheets import Csv, show_csv

app = typer.Typer()

_COLUMNS = (
    *("id", "created_at", "origin", "suspect", "method", "calibrated", "verdict", "reason", "p_value"),
    *("log10_p", "z", "threshold", "tokens", "key", "customers", "acknowledged_at", "note"),
)


@app.command()
def findings(
    suspect: Annotated[str | None, typer.Option(help="Only this suspect's.")] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Past findings, newest first."""
    from dyemark.store.findings import list_findings

    found = list_findings(open_home().database, suspect)
    if as_csv:
        noted = (
            dict(f)
            | {"customers": " ".join(one.name for one in f.customers)}
            | {"acknowledged_at": f.acknowledgement and f.acknowledgement.at}
            | {"note": f.acknowledgement and f.acknowledgement.note}
            for f in found
        )
        return show_csv(_COLUMNS, noted, as_json)
    rows = (
        (
            f.id,
            minute(f.created_at),
            f.suspect or f"({f.origin})",
            f.method + ("" if f.calibrated else " (uncalibrated)"),
            f.verdict + (f" ({f.reason})" if f.reason else " (acknowledged)" if f.acknowledgement else ""),
            chance(f),
            f.tokens,
        )
        for f in found
    )
    header = ("finding", "made (UTC)", "suspect", "method", "verdict", "p", "tokens")
    return show(found, as_json, table(header, rows, "There are no findings."))


@app.command()
def acknowledge(
    finding: str,
    note: Annotated[str, typer.Option(help="Kept with the finding.")] = "",
    as_json: Json = False,
) -> None:
    """End the alert of a detection."""
    from dyemark.store.findings import acknowledge

    show(acknowledge(open_home().database, finding, note), as_json, [f"Acknowledged {finding}."])
