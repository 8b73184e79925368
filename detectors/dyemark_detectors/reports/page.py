"""Filling in the report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dyemark.cases import Case
from dyemark.findings import Finding
from dyemark.marks import SealSpec
from dyemark.printing import chance, printable
from dyemark.transcripts import Exchange
from dyemark_detectors.reports import charts
from dyemark_detectors.watcher.planner import LOOKS, is_staged

EXAMPLES = 4
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
"""Whatever a reply holds, the page runs no script and loads nothing."""

_EXCERPT = 700
_MOST_ROWS = 60

Event = tuple[datetime, str]


@dataclass(frozen=True)
class Sheet:
    """What a report shows."""

    case: Case
    examples: Sequence[Exchange]
    decoy_zs: Sequence[float]
    history: Sequence[Finding]
    events: Sequence[Event]
    """Beyond those that the case holds."""
    signer: str
    no_bundle: str | None
    """Why there is none."""

    @property
    def kind(self) -> str:
        finding = self.case.finding
        if finding.origin != "probe":
            return finding.origin
        if finding.method == "sealed" or any(isinstance(key.spec, SealSpec) for key in self.case.keys):
            return "sealed"
        return "marks" if finding.calibrated or finding.key else "works"


def _text(value: object) -> object:
    """Every value on the page passes here, before it is escaped."""
    return "\n".join(map(printable, value.expandtabs(4).split("\n"))) if type(value) is str else value


def _excerpt(text: str) -> str:
    lines = text.replace("\r\n", "\n").strip().split("\n")
    short = "\n".join(lines[:14])[:_EXCERPT]
    return short + " […]" * (len(short) < len("\n".join(lines)))


def _odds(log10_p: float) -> str:
    """Rounded towards the suspect."""
    if log10_p < -12:
        return "less than once in a trillion times"
    if log10_p > -0.31:
        return "more often than not"
    times = 10**-log10_p
    unit = 10 ** max(0, math.floor(math.log10(times)) - 1)
    return f"about once in {math.floor(times * (1 + 1e-9) / unit) * unit:,} times"


def timeline(sheet: Sheet) -> list[Event]:
    case, events = sheet.case, list(sheet.events)
    for key in case.keys:
        events.append((key.created_at, f"Key {key.spec.id} was made and committed."))
        for one in key.amendments:
            said = {
                "pledge": f"was pledged as {one.commitment}",
                "nonce": f"took the nonce {key.spec.nonce} from {one.party}",
                "plan": f"was amended, to another plan of prompts, as {one.commitment}",
                "timestamp": f"had its commitment {one.commitment[:12]}… dated by {one.party}",
                "disclosure": "was disclosed",
            }
            events.append((one.at, f"Key {key.spec.id} {said[one.kind]}."))
    for look in case.looks:
        part = f" ({look.id.rpartition('/')[2]})" * (len(case.looks) > 1)
        limit = f", with its threshold fixed at {look.threshold:.2g}" * bool(look.threshold)
        events.append((look.started_at, f"The suspect was asked{part}{limit}."))
    events.append((case.finding.created_at, "This finding was made."))
    return sorted(events, key=lambda event: event[0])


def render(sheet: Sheet) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"excerpt": _excerpt, "odds": _odds, "chance": chance, "count": "{:,}".format}
    case, finding = sheet.case, sheet.case.finding
    return environment.get_template("report.html").render(
        vars(sheet),
        kind=sheet.kind,
        finding=finding,
        policy=POLICY,
        most=_MOST_ROWS,
        staged=any(map(is_staged, case.looks)) and finding.origin == "probe",
        looks_a_round=LOOKS,
        began=case.began,
        amended=finding.calibrated
        and sheet.kind in ("marks", "trace")
        and any(key.plan != look.plan.unnumbered for key in case.keys for look in case.looks),
        growth=charts.growth(finding),
        decoys=charts.decoys(finding.z, sheet.decoy_zs),
        beaten=sum(z >= (finding.z or 0) for z in sheet.decoy_zs),
        looks=charts.history(finding, sheet.history),
        timeline=timeline(sheet),
    )
