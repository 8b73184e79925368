"""The hook's metrics, summed over the workers that share a spool. They name no customer."""

import errno
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from dyemark.settings import Metrics
from dyemark_middleware.recorder import BUCKETS
from dyemark_middleware.spool import Spool

_PLAIN = (
    (CounterMetricFamily, "requests", ("outcome", "model", "reason"), "Requests for protected deployments."),
    (CounterMetricFamily, "ledger_coarsenings", (), "Times that a full spool merged its periods."),
    (GaugeMetricFamily, "ledger_backlog_rows", (), "Rows in the spool that the database does not have yet."),
    (GaugeMetricFamily, "policy_valid", (), "0 while dyemark.yaml is invalid and the last policy stands."),
    (GaugeMetricFamily, "engine_marks", ("model", "deployment"), "1 if the last self-test passed."),
    (GaugeMetricFamily, "hook_last_write_timestamp_seconds", (), "When a worker last wrote the spool."),
)


class HookCollector(Collector):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def collect(self) -> Iterator[Metric]:
        values = {("ledger_coarsenings", ()): 0.0, **self._spool.metrics()}
        for kind, name, labels, meaning in _PLAIN:
            family = kind(f"dyemark_{name}", meaning, labels=labels)
            for series, value in values.items():
                if series[0] == name:
                    family.add_metric(series[1], value)
            yield family
        times = HistogramMetricFamily(
            "dyemark_hook_seconds", "Time that a request spends in us.", labels=["stage"]
        )
        for stage in "hook", "wire":
            counts = accumulate(
                values.get(("hook_seconds_bucket", (stage, str(bound))), 0) for bound in BUCKETS
            )
            buckets = list(zip(map(floatToGoString, BUCKETS), counts, strict=True))
            times.add_metric([stage], buckets, values.get(("hook_seconds_sum", (stage,)), 0))
        yield times


class MetricsServer:
    """Every worker tries for the port, and the one that has it speaks for all."""

    def __init__(self, spool: Spool, where: Metrics) -> None:
        self._registry, self._where, self._serving = CollectorRegistry(), where, False
        self._registry.register(HookCollector(spool))

    def serve(self) -> None:
        if self._serving:
            return
        try:
            start_http_server(self._where.port, self._where.host, self._registry)
            self._serving = True
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
