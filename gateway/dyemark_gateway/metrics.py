"""Findings as Prometheus metrics. A scrape reads the database, and never probes."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from dyemark.findings import Finding
from dyemark.store.findings import count_findings, latest_findings

_LABELS = ("suspect", "method", "calibrated")


def _labels(finding: Finding) -> list[str]:
    return [finding.suspect or "", finding.method, str(finding.calibrated).lower()]


class FindingsCollector(Collector):
    def __init__(self, database: Engine) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        """An outage must not fail the scrape, which also carries the ledger's backlog."""
        try:
            families = list(self._findings())
        except SQLAlchemyError:
            families = []
        yield from families
        yield GaugeMetricFamily("dyemark_database_up", "1 if the database answered.", value=bool(families))

    def _findings(self) -> Iterator[Metric]:
        total = CounterMetricFamily(
            "dyemark_findings", "Findings made.", labels=("origin", "method", "verdict")
        )
        for *labels, count in count_findings(self._database):
            total.add_metric([str(label) for label in labels], count)
        yield total

        # An outage or a refusal after a detection must not clear it, so these skip inconclusive looks.
        decided = latest_findings(self._database, conclusive=True)
        yield _gauge(
            "detected", "1 if the last verdict was detected.", [(f, f.verdict == "detected") for f in decided]
        )
        yield _gauge(
            "neg_log10_p",
            "-log10 p of the last verdict.",
            [(f, -f.log10_p) for f in decided if f.log10_p is not None],
        )
        yield _gauge("tokens", "Tokens behind the last verdict.", [(f, f.tokens) for f in decided])
        yield _gauge(
            "last_verdict_timestamp_seconds",
            "When the last verdict was reached.",
            [(f, f.created_at.timestamp()) for f in decided],
        )
        latest = latest_findings(self._database, conclusive=False)
        yield _gauge(
            "inconclusive",
            "1 if the last look was inconclusive.",
            [(f, f.reason is not None) for f in latest],
        )


def _gauge(name: str, meaning: str, values: list[tuple[Finding, float]]) -> Metric:
    gauge = GaugeMetricFamily(f"dyemark_suspect_{name}", meaning, labels=_LABELS)
    for finding, value in values:
        gauge.add_metric(_labels(finding), value)
    return gauge
