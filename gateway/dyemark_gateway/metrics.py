"""Suspects, findings and the watcher as Prometheus metrics. A scrape never probes, and reads no history."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from dyemark.findings import now
from dyemark.rounds import POTS, pot_size
from dyemark.schedules import NEVER, next_slot
from dyemark.standings import Standing
from dyemark.store.findings import count_findings, list_standings
from dyemark.store.heartbeats import list_heartbeats
from dyemark.store.looks import Spent, list_spent
from dyemark.store.suspects import list_suspects
from dyemark.suspects import Registered

_GRACE = timedelta(hours=6)
"""For a round to be taken in."""
_BY_METHOD = "suspect", "method", "calibrated"

_GAUGES: dict[str, tuple[Sequence[str], str]] = {
    "suspect_alerting": (_BY_METHOD, "1 from a detection until it is acknowledged."),
    "suspect_detected": (_BY_METHOD, "1 if the last verdict was detected."),
    "suspect_neg_log10_p": (_BY_METHOD, "-log10 p of the last verdict."),
    "suspect_neg_log10_threshold": (_BY_METHOD, "-log10 of the threshold that it was held to."),
    "suspect_tokens": (_BY_METHOD, "Tokens behind the last verdict."),
    "suspect_last_verdict_timestamp_seconds": (_BY_METHOD, "When the last verdict was reached."),
    "suspect_inconclusive": (_BY_METHOD, "1 if the last look was inconclusive."),
    "suspect_watched": (["suspect"], "1 if it has a schedule, and is not paused."),
    "suspect_failing": (["suspect"], "1 if its last pulse failed, or its last round brought no verdict."),
    "suspect_budget_spent": (["suspect"], "1 if a budget stopped its last round."),
    "suspect_stale_timestamp_seconds": (["suspect"], "When it will have missed a scheduled verdict."),
    "suspect_spent_tokens": (["suspect"], "Tokens billed this month."),
    "suspect_spent_money": (["suspect"], "Money spent this month, where prices are known."),
    "suspect_budget_left_ratio": (["suspect", "budget"], "What is left of each cap and false-alarm pot."),
    "watcher_heartbeat_timestamp_seconds": ([], "When a worker last went through its work."),
    "doctor_unmarked_deployments": ([], "Deployments that the scheduled doctor found unmarked."),
    "doctor_complete": ([], "1 if the gateway and all its engines answered the last doctor."),
    "doctor_timestamp_seconds": ([], "When the scheduled doctor last ran."),
    "doctor_stale_timestamp_seconds": ([], "When it will have missed two runs."),
    "drill_caught_timestamp_seconds": ([], "When a drill last caught its student."),
}

Sample = tuple[str, Sequence[str], float]


def _labels(standing: Standing) -> list[str]:
    return [standing.latest.suspect or "", standing.latest.method, str(standing.latest.calibrated).lower()]


def _of_standing(standing: Standing) -> Iterator[Sample]:
    latest, decided, labels = standing.latest, standing.decided, _labels(standing)
    yield "suspect_inconclusive", labels, latest.verdict == "inconclusive"
    if decided:
        yield "suspect_detected", labels, decided.verdict == "detected"
        yield "suspect_tokens", labels, decided.tokens
        yield "suspect_last_verdict_timestamp_seconds", labels, decided.created_at.timestamp()
    if decided and decided.log10_p is not None:
        yield "suspect_neg_log10_p", labels, -decided.log10_p
        yield "suspect_neg_log10_threshold", labels, -math.log10(decided.threshold)


def _of_suspect(one: Registered, standings: Sequence[Standing], spent: Spent) -> Iterator[Sample]:
    suspect, labels = one.suspect, [one.suspect.name]
    latest = [each.latest for each in standings if each.latest.created_at >= one.added_at]
    newest = max(latest, key=lambda finding: finding.created_at, default=None)
    reasons = {finding.reason for finding in latest if newest and finding.round == newest.round}
    yield "suspect_watched", labels, (watched := one.state == "active" and suspect.schedule != NEVER)
    yield "suspect_failing", labels, bool(one.fault or reasons - {None, "budget spent"})
    yield "suspect_budget_spent", labels, "budget spent" in reasons
    yield "suspect_spent_tokens", labels, spent.tokens
    yield "suspect_spent_money", labels, spent.money
    used = {"tokens": spent.tokens / suspect.monthly_tokens}
    used |= {f"false_alarms_{pot}": one.false_alarms_used.get(pot, 0) / pot_size(suspect) for pot in POTS}
    used |= {"money": spent.money / suspect.monthly_money} if suspect.monthly_money else {}
    for budget, share in used.items():
        yield "suspect_budget_left_ratio", [*labels, budget], max(0.0, 1 - share)
    if watched:
        fresh = max([one.added_at, *(each.decided.created_at for each in standings if each.decided)])
        yield (
            "suspect_stale_timestamp_seconds",
            labels,
            (next_slot(suspect.schedule, fresh) + _GRACE).timestamp(),
        )


class FindingsCollector(Collector):
    def __init__(self, database: Engine) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        """An outage must not fail the scrape, which also carries the ledger's backlog."""
        try:
            families = self._families()
        except SQLAlchemyError:
            families = []
        yield from families
        yield GaugeMetricFamily("dyemark_database_up", "1 if the database answered.", value=bool(families))

    def _families(self) -> list[Metric]:
        total = CounterMetricFamily(
            "dyemark_findings", "Findings made.", labels=("origin", "method", "verdict")
        )
        for *labels, count in count_findings(self._database):
            total.add_metric([str(label) for label in labels], count)
        gauges = {
            name: GaugeMetricFamily(f"dyemark_{name}", meaning, labels=names)
            for name, (names, meaning) in _GAUGES.items()
        }
        for name, values, value in self._samples():
            gauges[name].add_metric(values, value)
        return [total, *gauges.values()]

    def _samples(self) -> Iterator[Sample]:
        standings, spent = defaultdict(list), list_spent(self._database, now())
        for standing in list_standings(self._database):
            standings[standing.latest.suspect].append(standing)
            # A removed suspect's too: an alert ends only when its series says 0.
            yield "suspect_alerting", _labels(standing), standing.alerting is not None
        for one in list_suspects(self._database):
            for standing in standings[one.suspect.name]:
                yield from _of_standing(standing)
            yield from _of_suspect(one, standings[one.suspect.name], spent.get(one.suspect.name, Spent()))
        if workers := list_heartbeats(self._database, "worker"):
            yield (
                "watcher_heartbeat_timestamp_seconds",
                [],
                max(one.at for one in workers.values()).timestamp(),
            )
        for drill in list_heartbeats(self._database, "drill").values():
            yield "drill_caught_timestamp_seconds", [], drill.at.timestamp()
        for doctor in list_heartbeats(self._database, "doctor").values():
            yield "doctor_unmarked_deployments", [], doctor.record["unmarked"]
            yield "doctor_complete", [], doctor.record["complete"]
            yield "doctor_timestamp_seconds", [], doctor.at.timestamp()
            yield (
                "doctor_stale_timestamp_seconds",
                [],
                doctor.at.timestamp() + 2 * 60 * doctor.record["minutes"],
            )
