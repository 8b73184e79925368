"""The watcher: throughput, crashes, false alarms over years, tokens spent, and the cost of a scrape."""

import tempfile
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from fastapi.testclient import TestClient

from benchmarks import watcher_students, watcher_workers, watcher_years
from benchmarks.harness import at_least, at_most, print_table, report, resumable, side_by_side
from dyemark.findings import Finding, now
from dyemark.marks import Plan
from dyemark.rounds import Look
from dyemark.store.findings import add_finding
from dyemark.store.looks import add_reply, start_look
from dyemark.store.rounds import finish_round, start_round
from dyemark.suspects import Probing, Suspect
from dyemark.transcripts import Reply
from dyemark_detectors.watcher import agenda
from dyemark_gateway.actions import suspects
from dyemark_gateway.api import create_app
from tests.rigs.proxy import make_home
from tests.support import SECRET

FIXED_PLAN = 20_000


def _history(folder: Path, days: int) -> TestClient:
    """Twenty suspects, each with a round, a look, a reply and a finding every day."""
    home, probing, plan = make_home(folder, SECRET), Probing(), Plan(pool="", planner=1, seed="")
    for name in (f"s{n}" for n in range(20)):
        one = suspects.add(
            home,
            Suspect(name=name, model=name, url="http://127.0.0.1/never-called", schedule="daily"),
            check=False,
        )
        for moment in (now() - timedelta(days=day) for day in range(days, 0, -1)):
            round = start_round(home.database, one.suspect, agenda.due(one, probing, 0, moment)[0])
            start_look(
                home.database,
                Look(
                    id=round.id,
                    round=round.id,
                    method="counts",
                    threshold=round.share,
                    plan=plan,
                    probing=probing,
                ),
            )
            reply = Reply(prompt="p", outcome="answered", raw="r" * 1000, asked_at=moment, answered_at=moment)
            add_reply(home.database, round.id, 0, reply, name, 0.0)
            fields = {
                "origin": "probe",
                "verdict": "not_detected",
                "method": "counts",
                "calibrated": True,
                "key": "k",
            }
            add_finding(
                home.database, Finding(suspect=name, tokens=1, threshold=round.share, log10_p=-1, **fields)
            )
            finish_round(home.database, round.id)
    return TestClient(create_app(lambda: home), "http://localhost")


def scrapes() -> dict[str, float]:
    with ExitStack() as stack:
        clients = {
            str(days): _history(Path(stack.enter_context(tempfile.TemporaryDirectory())), days)
            for days in (30, 300)
        }
        assert all("dyemark_suspect_tokens{" in client.get("/metrics").text for client in clients.values())
        return side_by_side({days: partial(client.get, "/metrics") for days, client in clients.items()}, 30)


PARTS = {
    **{f"student-{name}": partial(watcher_students.spending, name) for name in watcher_students.STUDENTS},
    "years": watcher_years.simulate,
    "chaos": watcher_workers.chaos,
    "throughput": watcher_workers.throughput,
    "scrapes": scrapes,
}


def main() -> None:
    sources = ["core", "detectors", "gateway", "benchmarks"]
    got: dict[str, Any] = {name: resumable("watcher", name, sources, run) for name, run in PARTS.items()}
    students = {name: got[f"student-{name}"] for name in watcher_students.STUDENTS}
    print_table(
        ("student", "delta", "harvested", "spent", "verdict", "log10 p"),
        (
            (
                name,
                watcher_students.STUDENTS[name][0],
                one["harvested"],
                one["spent"],
                one["verdict"],
                f"{one['log10_p']:.1f}",
            )
            for name, one in students.items()
        ),
    )
    speed, chaos, years = got["throughput"], got["chaos"], got["years"]
    rows = {
        "throughput_vs_ideal": at_least(speed["replies_a_second"] / speed["ideal"], 0.9, details=speed),
        "lost_or_doubled": at_most(
            chaos["lost_or_doubled"] + max(0, chaos["paid_again"] - chaos["most_in_flight"]), 0, details=chaos
        ),
        "yearly_false_alarms_vs_budget": at_most(years["lower_bound"] / years["budget"], 1, details=years),
        "tokens_vs_fixed_plan": at_most(
            sum(one["spent"] for one in students.values()) / len(students) / FIXED_PLAN, 0.5, details=students
        ),
        "scrape_growth": at_most(got["scrapes"]["300"] / got["scrapes"]["30"], 2, seconds=got["scrapes"]),
    }
    rows["yearly_false_alarms_vs_budget"]["met"] &= (
        years["marked_caught"] == years["marked"]
        and years["thresholds_a_year"] <= years["budget"]
        and years["years"] >= 2000
    )
    rows["lost_or_doubled"]["met"] &= chaos["kills_during_rounds"] == chaos["kills"]
    rows["tokens_vs_fixed_plan"]["worst"] = max(one["spent"] for one in students.values()) / FIXED_PLAN
    rows["tokens_vs_fixed_plan"]["met"] &= all(one["verdict"] == "detected" for one in students.values())
    report("watcher", rows)


if __name__ == "__main__":
    main()
