"""From a schedule to a page, through real PostgreSQL, Prometheus and Alertmanager."""

import json
import threading
import time
from pathlib import Path

import httpx

from dyemark.store.findings import list_findings
from dyemark.store.heartbeats import list_heartbeats
from dyemark_gateway.actions import commitments, gateways, keys, reports
from dyemark_gateway.actions.verifications import verify
from tests.rigs.monitoring import DEPLOY, monitoring
from tests.rigs.proxy import change_settings, make_home
from tests.rigs.writers import writer
from tests.support import MODEL, SECRET, Cli, eventually

PROBING = {"tokens": 1600, "reply_tokens": 40, "concurrency": 2, "method": "counts"}


def test_a_marked_suspect_pages_an_innocent_one_does_not_and_the_page_outlives_the_watcher(
    postgres, provider, stack, tmp_path, monkeypatch
):
    monkeypatch.setenv("DB", postgres.new_database())
    listed = [{"name": name, "model": name, "url": provider.url} for name in ("asleep", "innocent", "thief")]
    home = make_home(tmp_path / "home", SECRET, database_url_env="DB", probing=PROBING, suspects=listed)
    waking = threading.Event()
    writers = {
        "thief": writer(provider, home.house_keys()[0], 0.4),
        "innocent": writer(provider),
        "asleep": lambda _: (waking.wait(), (503, {}))[1],
    }
    provider.answer = lambda body: writers[body["model"]](body)
    stack.client.completions.create(model=MODEL, prompt="Once", max_tokens=1)
    with (
        Cli(home.path).serving("watch") as (process, served),
        monitoring(
            tmp_path, [served["control_url"], stack.control_url], keys.control_tokens(home)["read"]
        ) as watching,
    ):

        def pages(alerts):
            return [
                one["labels"]
                for one in alerts
                if one["labels"]["severity"] == "critical" and one["labels"].get("suspect") != "reseller"
            ]

        assert eventually(lambda: len(list_findings(home.database)) == 2 and pages(watching.received()), 120)
        assert {f.suspect: f.verdict for f in list_findings(home.database)} == {
            "thief": "detected",
            "innocent": "not_detected",
        }
        [page] = pages(watching.received())
        assert (page["alertname"], page["suspect"]) == ("DyemarkDetected", "thief")
        assert 'id="dyemarkdetected"' in httpx.get(f"{served['control_url']}/runbooks").text
        [link] = {
            one["annotations"].get("report_url") for one in watching.received() if one["labels"] == page
        }
        login = "analyst", keys.control_tokens(home)["read"]
        shown = httpx.get(served["control_url"] + link[link.index("/v1/") :], auth=login, timeout=60)
        assert "Detected: the output of <bdi>thief" in " ".join(shown.text.split())

        for board in (DEPLOY / "grafana/dashboards").glob("*.json"):
            for target in (
                one for panel in json.loads(board.read_text())["panels"] for one in panel["targets"]
            ):
                query = target["expr"].replace("$suspect", "thief").replace("$__rate_interval", "1m")
                assert eventually(lambda query=query: watching.query(query), 60), query

        process.kill()
        assert eventually(lambda: not watching.query('dyemark_suspect_alerting{suspect="thief"}'))
        time.sleep(3)
        assert watching.query('ALERTS{alertname="DyemarkDetected", alertstate="firing", suspect="thief"}')
        assert pages(watching.active()) == [page]
    waking.set()
    [finding] = list_findings(home.database, "thief")
    key = Path(commitments.disclose(home, finding.key).file)
    assert verify(Path(reports.write(home, finding.id).bundle), [key]).verified


def test_another_worker_finishes_the_round_of_one_that_never_comes_back(provider, tmp_path):
    listed = [{"name": "rival", "model": "m", "url": provider.url, "concurrency": 1}]
    home = make_home(
        tmp_path, SECRET, probing=PROBING, suspects=listed, watcher={"lease_seconds": 5, "pulse_minutes": 0}
    )
    plain, dead = writer(provider), threading.Event()
    provider.answer = lambda body: (len(provider.requests) == 10 and dead.wait(), plain(body))[1]
    cli = Cli(home.path)
    with cli.serving("watch") as (first, _):
        assert eventually(lambda: len(provider.requests) == 10, 60)
        with cli.serving("watch") as (second, _):
            first.kill()
            dead.set()
            [finding] = eventually(lambda: list_findings(home.database), 60)
            second.terminate()
            assert second.wait(20) == 0
    assert (finding.verdict, finding.tokens, len(provider.requests)) == ("not_detected", 1600, 41)


def test_the_scheduled_doctor_tells_unmarked_traffic_from_silence(stack, home, provider):
    def found(home):
        gateways.record_health(home)
        record = list_heartbeats(home.database, "doctor")["gateway"].record
        return record["unmarked"], record["complete"]

    assert found(change_settings(home, gateway={"url": stack.gateway_url})) == (0, True)
    assert found(change_settings(home, gateway={"url": provider.url})) == (0, False)
