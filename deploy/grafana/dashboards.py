"""Writes the dashboards: `python deploy/grafana/dashboards.py`."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models

FOLDER = Path(__file__).with_name("dashboards")

_SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${source}")
_ONE = '{suspect="$suspect"}'


def _panel(builder, title, queries, unit, width, instant=False):
    builder.title(title).datasource(_SOURCE).unit(unit).span(width)
    for letter, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        query = prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(letter)
        builder.with_target(query.instant() if instant else query.range())
    return builder


def _number(title, queries, unit="short", alarm=None, width=6):
    """`alarm` is the value from which it turns red."""
    steps = [
        models.Threshold(color="green"),
        *([models.Threshold(value=alarm, color="red")] if alarm else []),
    ]
    limits = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    return (
        _panel(stat.Panel(), title, queries, unit, width, True)
        .height(4)
        .thresholds(limits)
        .reduce_options(last)
    )


def _lines(title, queries, unit="short", width=12):
    legend = common.VizLegendOptions().show_legend(True).placement(kinds.LegendPlacement.BOTTOM)
    panel = _panel(timeseries.Panel(), title, queries, unit, width).height(9).min(0).legend(legend)
    return panel.line_interpolation(kinds.LineInterpolation.STEP_AFTER)


def _board(name, title, since, panels, *variables):
    board = (
        dashboard.Dashboard(title).uid(f"dyemark-{name}").tags(["dyemark"]).time(since, "now").refresh("1m")
    )
    board.link(dashboard.DashboardLink("dyemark").type(models.DashboardLinkType.DASHBOARDS).tags(["dyemark"]))
    for variable in dashboard.DatasourceVariable("source").type("prometheus"), *variables:
        board.with_variable(variable)
    for panel in panels:
        board.with_panel(panel)
    return name, json.loads(JSONEncoder().encode(board.build()))


def _overview():
    each = "max by (suspect, method)"
    margin = f"{each} (dyemark_suspect_neg_log10_p / dyemark_suspect_neg_log10_threshold)"
    troubled = "max by (suspect) (dyemark_suspect_failing + dyemark_suspect_budget_spent) > bool 0"
    panels = [
        _number("Detections to acknowledge", {"": f"sum({each} (dyemark_suspect_alerting))"}, alarm=1),
        _number("Suspects watched", {"": "sum(max by (suspect) (dyemark_suspect_watched))"}),
        _number("Failing or out of budget", {"": f"sum({troubled})"}, alarm=1),
        _number(
            "Since the watcher's last sign",
            {"": "time() - max(dyemark_watcher_heartbeat_timestamp_seconds)"},
            "s",
            120,
        ),
        _lines("Evidence, as a multiple of the threshold", {"{{suspect}}, {{method}}": margin}, width=24),
        _lines(
            "Age of the last verdict",
            {"{{suspect}}": "time() - max by (suspect) (dyemark_suspect_last_verdict_timestamp_seconds)"},
            "s",
        ),
        _lines(
            "Tokens billed this month", {"{{suspect}}": "max by (suspect) (dyemark_suspect_spent_tokens)"}
        ),
    ]
    return _board("overview", "dyemark: overview", "now-30d", panels)


def _suspect():
    def of(series, by="method"):
        return f"max by ({by}) (dyemark_suspect_{series}{_ONE})"

    evidence = {"{{method}}": of("neg_log10_p"), "threshold of {{method}}": of("neg_log10_threshold")}
    report = (
        dashboard.DashboardLink("Report")
        .type(models.DashboardLinkType.LINK)
        .url("${dyemark_url:raw}/v1/suspects/${suspect}/report")
        .target_blank(True)
    )
    dashed = [models.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})]
    panels = [
        _number("Detected", {"{{method}}": of("detected")}, "bool_yes_no", 1).links([report]),
        _number("To acknowledge", {"{{method}}": of("alerting")}, "bool_yes_no", 1),
        _number("Last look inconclusive", {"{{method}}": of("inconclusive")}, "bool_yes_no", 1),
        _number("Money this month", {"": of("spent_money", "suspect")}),
        _lines("Evidence, as -log10 p, against its threshold", evidence, width=24).override_by_query(
            "B", dashed
        ),
        _lines("Tokens behind each verdict", {"{{method}}": of("tokens")}),
        _lines("Budget left", {"{{budget}}": of("budget_left_ratio", "budget")}, "percentunit"),
    ]
    which = (
        dashboard.QueryVariable("suspect")
        .datasource(_SOURCE)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    return _board(
        "suspect",
        "dyemark: one suspect",
        "now-90d",
        panels,
        which.query("label_values(dyemark_suspect_watched, suspect)"),
        dashboard.TextBoxVariable("dyemark_url").label("Control API").default_value("http://127.0.0.1:8400"),
    )


def _marking():
    slowest = (
        "histogram_quantile(0.99, sum by (le, stage) (rate(dyemark_hook_seconds_bucket[$__rate_interval])))"
    )
    panels = [
        _number("Unmarked deployments", {"": "max(dyemark_doctor_unmarked_deployments)"}, alarm=1),
        _number("Since the last doctor", {"": "time() - max(dyemark_doctor_timestamp_seconds)"}, "s"),
        _number(
            "Engines that fail their self-test",
            {"": "sum(1 - min by (deployment) (dyemark_engine_marks))"},
            alarm=1,
        ),
        _number("Settings invalid", {"": "1 - min(dyemark_policy_valid)"}, "bool_yes_no", 1),
        _lines(
            "Requests",
            {"{{outcome}}": "sum by (outcome) (rate(dyemark_requests_total[$__rate_interval]))"},
            "reqps",
            24,
        ),
        _lines("Time in the hook, 99th percentile", {"{{stage}}": slowest}, "s"),
        _lines("Ledger rows not yet in the database", {"rows": "sum(dyemark_ledger_backlog_rows)"}),
    ]
    return _board("marking", "dyemark: marking health", "now-24h", panels)


def generate():
    return dict([_overview(), _suspect(), _marking()])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, board in generate().items():
        (FOLDER / f"{name}.json").write_text(json.dumps(board, indent=1, sort_keys=True) + "\n")
