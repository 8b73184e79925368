"""Real Prometheus and Alertmanager, on deploy/'s rules and routes, with a webhook to receive the alerts."""

import subprocess
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import yaml

from benchmarks.harness import ROOT
from dyemark_gateway.services import HOST, free_port
from tests.rigs.programs import from_debian
from tests.rigs.third_party import third_party
from tests.support import eventually

DEPLOY = ROOT / "deploy"


@contextmanager
def _running(folder, name, settings, *flags):
    (config := folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    address = f"{HOST}:{free_port()}"
    command = [from_debian(name, name), f"--config.file={config}", f"--web.listen-address={address}", *flags]

    def ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/-/ready").is_success

    with (folder / f"{name}.log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            assert eventually(ready, 60), (folder / f"{name}.log").read_text()
            yield address
        finally:
            process.kill()


@contextmanager
def monitoring(folder, targets, token):
    with ExitStack() as stack:
        webhook = stack.enter_context(third_party())
        routes = (
            (DEPLOY / "alertmanager/alertmanager.yaml").read_text().replace("ALERT_WEBHOOK_URL", webhook.url)
        )
        flags = f"--storage.path={folder}/alerts", "--cluster.listen-address="
        alertmanager = stack.enter_context(
            _running(folder, "prometheus-alertmanager", yaml.safe_load(routes), *flags)
        )
        settings = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
        settings["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
        settings["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
        scraped = [{"targets": [url.removeprefix("http://") for url in targets]}]
        settings["scrape_configs"][0] |= {"authorization": {"credentials": token}, "static_configs": scraped}
        prometheus = stack.enter_context(
            _running(folder, "prometheus", settings, f"--storage.tsdb.path={folder}/series")
        )

        def query(expression):
            return httpx.get(f"http://{prometheus}/api/v1/query", params={"query": expression}).json()[
                "data"
            ]["result"]

        yield SimpleNamespace(
            query=query,
            received=lambda: [alert for _, body in webhook.requests for alert in body["alerts"]],
            active=lambda: httpx.get(f"http://{alertmanager}/api/v2/alerts").json(),
        )
